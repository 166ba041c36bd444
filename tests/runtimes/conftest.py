import json
import os
import sys

import pytest

from amp_cli.runtimes import Host, Turn, choose, load

KEY = "amk_" + "7a" * 32
TURN = Turn(prompt="Pick a day.", role="creator", me="ann@example.test")


@pytest.fixture
def reply(workdir):
    """Compose one reply as a chat would: choose, load, ask."""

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


_STAND_IN = """\
#!{python}
import json, os, sys
files = {{arg: open(arg).read() for arg in sys.argv[1:] if os.path.isfile(arg)}}
seen = dict(args=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd(), files=files)
def emit(*events):
    for event in events:
        print(json.dumps(event), flush=True)
try:
    exec({source!r})
finally:
    json.dump(seen, open({record!r}, "w"))
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Make PATH hold only stand-ins. Installing one returns a reader of how it was last run."""
    if os.name == "nt":
        pytest.skip("the stand-ins are #! scripts")
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def install(name, source=""):
        program, record = folder / name, folder / f"{name}.json"
        program.write_text(
            _STAND_IN.format(python=sys.executable, source=source, record=str(record))
        )
        program.chmod(0o755)
        return lambda: json.loads(record.read_text())

    return install
