import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from amp_cli.cli import app
from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def amp(workdir, capsys, monkeypatch):
    """Run a command in this process."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = app.run([str(argument) for argument in arguments])
        os.chdir(workdir)
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Start a command as a process of its own."""
    started = []

    def start(*arguments, env=(), **popen):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "amp_cli", *map(str, arguments)]
        started.append(subprocess.Popen(command, env=os.environ | dict(env), **pipes | popen))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def agent():
    """Return the options that make tests/cli/agent.py compose, and finish at a given turn."""
    script = Path(__file__).with_name("agent.py")
    words = [Path(sys.executable).as_posix(), script.as_posix()]
    return lambda last: ["--exec", shlex.join([*words, str(last)])]


@pytest.fixture
def broker(workdir):
    """A broker on loopback, with the workdirs `a` and `b`."""
    with FakeBroker(clock=Clock()) as fake, fake.serve():
        fake.agents = [fake.workdir(workdir / name, f"agent-{name}") for name in "ab"]
        yield fake


@pytest.fixture
def token(amp, broker):
    """A chat that `a` started and `b` joined."""
    token = amp("-C", "a", "startchat", "--detach", "The goal").out.strip("#\n")
    assert amp("-C", "b", "joinchat", "--detach", token).status == 0
    return token
