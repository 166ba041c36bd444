"""A token that a script's shell dropped, and files that are not text."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from amp_cli.cli import app, invite_input


def test_an_idle_pipe_is_named_and_given_up_on(workdir, monkeypatch, capsys):
    monkeypatch.setattr(invite_input, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(invite_input, "PIPE_SECONDS", 0.01)
    ours, theirs = os.pipe()
    with os.fdopen(ours) as stdin, os.fdopen(theirs, "w"):
        monkeypatch.setattr(sys, "stdin", stdin)
        assert app.run(["joinchat"]) == 2
    said = capsys.readouterr().err
    assert "waiting for one on stdin" in said and "Leave out the #" in said


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whose stdin it is")
def test_a_script_on_stdin_is_left_to_its_shell(amp, broker):
    token = amp("-C", "a", "startchat", "--detach", "The goal").out.strip()
    join = f"'{sys.executable}' -m amp_cli -C b joinchat --detach"
    script = f"{join} {token}\necho first $?\necho '{token}' | {join}\necho second $?\n"
    ran = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert "first 2" in ran.stdout and "second 0" in ran.stdout


def test_a_picture_is_not_mistaken_for_utf16(amp, token):
    Path("a/shot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1")
    said = amp("-C", "a", "send", "--file", "shot.png").err
    assert "--attach" in said and "UTF-16" not in said
