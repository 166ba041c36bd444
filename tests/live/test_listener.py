"""A listener with a real runtime composing."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import amp_cli
from amp_cli.listen import contacts
from tests.listen.conftest import until
from tests.live.harness import RUNTIMES


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_contact_has_a_conversation_of_its_own(live, runtime, workdir, tmp_path):
    ada, bo = (str(contacts.invite(workdir, name)) for name in ("ada", "bo"))
    (away := tmp_path / "caller").mkdir()
    command = [sys.executable, "-m", "amp_cli", "listen", *live.use(runtime)]
    live.model.script("Noted.", "I cannot say.", "Teal.")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as listener:
        try:
            with amp_cli.start("Colours", to=ada, workdir=away) as first:
                assert amp_cli.ask(first, "My colour is teal.") == "Noted."
                assert amp_cli.ask_contact(bo, "What did ada say?", workdir=away) == "I cannot say."
                assert "is teal" not in live.model.requests[-1].text
                first.close()
            assert amp_cli.ask_contact(ada, "Which?", after=first.id, workdir=away) == "Teal."
            assert "is teal" in live.model.requests[-1].text
            kept = psutil.Process(listener.pid).children(recursive=True)
        finally:
            listener.terminate()
    until(lambda: not any(map(is_alive, kept)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
