"""What to type to reach this program. Other programs are called `amp` too."""

import os
import shlex
import sys
from pathlib import Path

from amp_cli.which import which

NAMES = ("amp", "amp-chat")
MAX_LAUNCHER_BYTES = 1024 * 1024  # a Windows launcher is about 100 KB


def is_this_program(name: str) -> bool:
    """Say whether a name on PATH, or a path, starts this installation of amp. Nothing is run."""
    if (path := which(name)) is None:
        return False
    try:
        with Path(path).open("rb") as file:
            launcher = file.read(MAX_LAUNCHER_BYTES)
    except OSError:
        return False
    # The launcher that an installer writes names its interpreter and its entry point.
    return os.fsencode(Path(sys.executable).parent) in launcher and b"amp_cli.cli" in launcher


def own_command() -> str:
    """Return the shortest command that starts this program in any shell of this user's."""
    python = Path(sys.executable)
    lasting = [name for name in NAMES if not _in_virtual_environment(name)]
    for name in (*lasting, python.with_name("amp-chat").as_posix()):
        if is_this_program(name):
            return shlex.quote(name)
    # -P: a folder called amp_cli in the workdir must not be taken for ours.
    return shlex.join([python.as_posix(), "-P", "-m", "amp_cli"])


def _in_virtual_environment(name: str) -> bool:
    """Such a name is on PATH only while activated, and Codex's login shell drops it even then."""
    path = which(name)
    return path is not None and (Path(path).parent.parent / "pyvenv.cfg").exists()
