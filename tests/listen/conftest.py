import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from threading import Thread

import pytest

import amp_cli
from amp_cli.clock import Clock
from amp_cli.listen import contacts
from amp_cli.testing import FakeBroker
from tests.cli.conftest import agent, amp, spawn  # noqa: F401


def until(condition, seconds=30):
    """Return the condition's value, once it has one."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class MovableClock(Clock):
    """Real time, plus however far a test has moved it."""

    def __init__(self):
        self.ahead = timedelta()

    def now(self):
        return super().now() + self.ahead


class Heard(amp_cli.CallLog):
    def __init__(self):
        self.lines, self.errors, self.endings = [], [], []

    def message(self, chat, message):
        self.lines.append((chat.seat.contact, message.body))

    def failed(self, contact, chat, error):
        self.errors.append(error)

    def ended(self, chat):
        self.endings.append(chat.channel.close_reason)


class Office:
    """The workdir `owner`, with an account on a broker on loopback, and its callers' folders."""

    def __init__(self, root, broker, cleanup):
        self.root, self.broker, self.log = root, broker, Heard()
        self.folder = root / "owner"
        self._cleanup = cleanup
        broker.workdir(self.folder, "helper")

    def invite(self, name):
        (self.root / name).mkdir(exist_ok=True)
        return str(contacts.invite(self.folder, name))

    def listen(self, runtime, **options):
        """Listen in a thread, until the stack that this returns is closed."""
        patience = amp_cli.Patience(clock=self.broker.clock)
        listener = amp_cli.Listener(
            runtime, workdir=self.folder, log=self.log, patience=patience, **options
        )
        stack = self._cleanup.enter_context(ExitStack())
        thread = Thread(target=stack.enter_context(listener).run)
        thread.start()
        stack.callback(thread.join)
        stack.callback(listener.stop)
        return stack


@pytest.fixture
def office(workdir: Path):
    with FakeBroker(clock=MovableClock()) as broker, broker.serve(), ExitStack() as cleanup:
        yield Office(workdir, broker, cleanup)
