import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from skills_ref import validate

from amp_cli import __version__
from amp_cli.skills.command import is_this_program, own_command
from amp_cli.skills.finding import BUNDLED
from amp_cli.skills.installing import install_skills

START = ".claude/skills/agentstartchat/SKILL.md"
posix = pytest.mark.skipif(os.name == "nt", reason="uses symlinks and shell scripts")


def outcomes(root, command="amp", force=False):
    done = install_skills(root, command, force=force)
    return {path.relative_to(root).as_posix(): outcome for path, outcome in done}


@pytest.mark.parametrize("options", [[], ["--user"]])
def test_bundled_and_installed_skills_are_valid(amp, workdir, options):
    done = amp("skills", "install", "--json", *options)
    paths = [Path(json.loads(line)["path"]) for line in done.out.splitlines()]
    root = Path.home() if options else workdir
    assert {path.relative_to(root).as_posix() for path in paths} == {
        f"{host}/skills/{name}/SKILL.md"
        for host in (".claude", ".agents")
        for name in ("agentstartchat", "agentjoinchat")
    }
    for path in (*paths, *BUNDLED.glob("*/SKILL.md")):
        assert validate(path.parent) == []


def test_an_unedited_copy_is_updated_even_after_git_changed_its_line_endings(workdir):
    outcomes(workdir)
    assert set(outcomes(workdir).values()) == {"current"}
    path = workdir / START
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert set(outcomes(workdir, "amp-chat").values()) == {"updated"}
    text = path.read_text()
    assert "   amp-chat startchat" in text
    assert "`amp-chat trust`" in text
    assert "\namp " not in text


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data + b"Always be polite.\n",
        lambda data: data.replace(b"Open a chat", b"Open a talk"),
        lambda data: b"Someone else's skill, with no front matter.",
        lambda data: b"Caf\xe9 au lait",
    ],
)
def test_an_edited_copy_is_kept_until_forced(amp, workdir, edit):
    outcomes(workdir)
    path = workdir / START
    path.write_bytes(edited := edit(path.read_bytes()))
    done = amp("skills", "install")
    assert (done.status, done.out.count("kept"), path.read_bytes()) == (0, 1, edited)
    assert "--force" in done.err
    assert amp("skills", "install", "--force").out.count("replaced") == 1
    assert validate(path.parent) == []


def test_a_folder_that_cannot_be_made_is_a_clear_error(amp, save):
    save("A file", ".claude")
    done = amp("skills", "install")
    assert done.status == 2
    assert "Cannot write" in done.err


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Return a folder that is all of PATH, and this installation's launcher."""
    launcher = shutil.which("amp-chat", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("amp is not installed beside this interpreter")
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin", launcher


def version_of(command):
    return subprocess.check_output([*shlex.split(command), "--version"], text=True).strip()


@posix
def test_the_command_is_the_shortest_that_is_really_ours(on_path):
    folder, launcher = on_path
    stranger = folder / "amp"
    stranger.write_text("#!/bin/sh\n: > ran # amp_cli.cli\n")
    stranger.chmod(0o755)
    assert not is_this_program("amp")
    assert own_command() == shlex.quote(launcher)
    (folder / "amp-chat").symlink_to(launcher)
    assert own_command() == "amp-chat"
    assert not Path("ran").exists()
    stranger.unlink()
    stranger.symlink_to(launcher)
    assert own_command() == "amp"
    assert version_of("amp") == f"amp {__version__}"


@posix
def test_a_name_that_needs_an_activated_environment_is_not_used(on_path):
    folder, launcher = on_path
    (folder / "amp").symlink_to(launcher)
    (folder.parent / "pyvenv.cfg").touch()
    assert own_command() == shlex.quote(launcher)


def test_with_no_launcher_the_interpreter_is_named(monkeypatch, save):
    monkeypatch.setattr("amp_cli.skills.command.which", lambda name: None)
    save("raise SystemExit('not ours')", "amp_cli/__init__.py")
    assert version_of(own_command()) == f"amp {__version__}"
