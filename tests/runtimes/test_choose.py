import os
import subprocess
import sys

import pytest

from amp_cli.errors import ConfigError, UsageError
from amp_cli.runtimes import Host, choose, load
from amp_cli.runtimes.programs import split
from amp_cli.which import which


def chosen(name=None, command=None, *, settings=None, interactive=False, **options):
    return choose(name, command, settings=settings or {}, interactive=interactive, **options)


def test_a_flag_beats_the_setting_which_beats_path(stand_in):
    for name in ("opencode", "codex", "gemini"):
        stand_in(name)
    settings = {"AMP_RUNTIME": " Gemini "}
    assert chosen("opencode", settings=settings).name == "opencode"
    assert chosen(None, "codex -x", settings=settings).name == "exec"
    assert chosen(settings=settings).name == "gemini"
    assert chosen(interactive=True).name == "codex"


def test_with_no_program_only_a_person_can_reply(stand_in):
    assert chosen(interactive=True).name == "human"
    with pytest.raises(ConfigError, match="is on PATH"):
        chosen()


def test_the_configured_model_stays_with_the_configured_runtime(stand_in):
    stand_in("claude")
    stand_in("codex")
    settings = {"AMP_RUNTIME": "codex", "AMP_MODEL": "small"}
    assert chosen(settings=settings).model == "small"
    assert chosen(settings=settings, model="large").model == "large"
    assert chosen("claude", settings=settings).model is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "human", "command": "agent"}, "both"),
        ({"name": "clod"}, "no runtime 'clod'"),
        ({"name": "claude"}, "Cannot find the program 'claude'"),
        ({"command": " "}, "empty"),
        ({"command": "agent 'open"}, "no closing quotation"),
        ({"command": "./missing"}, "Cannot find"),
        ({"command": "notes.py"}, "not a program"),
        ({"command": "agent", "tools": "read"}, "cannot confine"),
        ({"name": "human", "tools": "all"}, "no tool mode"),
        ({"name": "human", "timeout_seconds": 0}, "above 0"),
        ({"name": "openai"}, "needs a model"),
        ({"name": "openai", "model": "m"}, "OPENAI_API_KEY is not set"),
        ({"name": "openai", "model": "m", "tools": "full"}, "no tools of its own"),
        ({"name": "openai", "model": "m", "settings": {"OPENAI_BASE_URL": "localhost:1"}}, "URL"),
        ({"name": "openai", "model": "m", "settings": {"OPENAI_API_KEY": "“k”"}}, "character"),
    ],
)
def test_what_cannot_work_is_refused_at_once(stand_in, workdir, options, cause):
    stand_in("agent")
    (workdir / "notes.py").touch()
    with pytest.raises(UsageError, match=cause) as refusal:
        chosen(**options)
    assert refusal.value.hint


def test_a_saved_choice_is_checked_again(stand_in, workdir, monkeypatch):
    stand_in("claude")
    spec = chosen()
    monkeypatch.setenv("PATH", str(workdir))
    with pytest.raises(ConfigError, match="Cannot find"):
        load(spec, Host(workdir=workdir))


@pytest.mark.parametrize(
    ("command", "windows", "words"),
    [
        (r"a 'b c' d\ e $HOME #f |", False, ["a", "b c", "d e", "$HOME", "#f", "|"]),
        (r'"C:\My Tools\py.exe" .\a.py', True, [r"C:\My Tools\py.exe", r".\a.py"]),
        (r'\\server\a.exe --in="D:\x y\"', True, [r"\\server\a.exe", "--in=D:\\x y\\"]),
    ],
)
def test_commands_split_like_a_shell(command, windows, words):
    assert split(command, windows=windows) == words


def test_importing_the_package_loads_no_runtime():
    code = "import sys, amp_cli.runtimes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx", "mcp", "psutil", "amp_cli.runtimes.claude"} & set(loaded)


@pytest.mark.parametrize(("windows", "name"), [(True, "claude.cmd"), (False, "claude")])
def test_a_program_in_the_current_folder_is_never_found(workdir, tmp_path, windows, name):
    (tmp_path / "bin").mkdir()
    for folder in (workdir, tmp_path / "bin"):
        (folder / name).touch(0o755)
    path = os.pathsep.join(["", ".", "../" + workdir.name])
    assert which("claude", path, windows=windows) is None
    found = which("claude", f"{path}{os.pathsep}{tmp_path / 'bin'}", windows=windows)
    assert found == str(tmp_path / "bin" / name)
