import json
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from amp_cli.runtimes import Host, Turn, choose, close_idle, load

KEY = "amk_" + "7a" * 32
TURN = Turn(prompt="Pick a day.", role="creator", me="ann@example.test")


@pytest.fixture
def reply(workdir):
    """Compose one reply as a chat would: choose, close_idle, load, ask."""

    def reply(name=None, command=None, *, turn=TURN, settings=None, host=None, **options):
        settings = {**os.environ, **(settings or {})}
        spec = choose(name, command, settings=settings, interactive=False, **options)
        host = Host(workdir=workdir, settings=settings, **{"secrets": [KEY], **(host or {})})
        return load(spec, host).reply(turn)

    return reply


@pytest.fixture
def script(workdir):
    """Write a Python program, and return the --exec command that runs it."""

    def script(source):
        (workdir / "my agent.py").write_text(f"import json, os, sys, time\n{source}", "utf-8")
        return f'"{sys.executable}" "my agent.py"'

    return script


class StandIn:
    """An installed stand-in: its script, and what it has been given."""

    def __init__(self, program):
        self.program = program

    def script(self, *steps):
        steps = [{"text": step} if isinstance(step, str) else step for step in steps]
        Path(f"{self.program}.steps").write_text(json.dumps(steps))

    def log(self):
        path = Path(f"{self.program}.log")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    @property
    def runs(self):
        """How each process was started."""
        return [entry for entry in self.log() if "args" in entry]

    def news(self):
        """Return, as JSON text, what it was sent since the last call."""
        got = [entry["got"] for entry in self.log() if "got" in entry]
        known, self._known = getattr(self, "_known", 0), len(got)
        return json.dumps(got[known:])


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Make PATH hold only stand-ins, and return a function that installs one."""
    if os.name == "nt":
        pytest.skip("the stand-ins are #! scripts")
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    source = Path(__file__).with_name("stand_in.py").read_text()

    def install(name, *steps):
        cli = StandIn(folder / name)
        cli.program.write_text(f"#!{sys.executable} -S\n{source}")
        cli.program.chmod(0o755)
        cli.script(*steps)
        return cli

    yield install
    close_idle()


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
