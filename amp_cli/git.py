"""Asking git what it follows and what it ignores."""

import os
from pathlib import Path

from amp_cli.which import which

TIMEOUT_SECONDS = 10


def is_tracked(folder: Path, name: str) -> bool:
    """Say whether git already follows the file."""
    return ask(folder, "ls-files", "--error-unmatch", "--", name) is not None


def is_unignored(folder: Path, name: str) -> bool:
    """Say whether the file is in a repository, and `git add` would take it."""
    return ask(folder, "check-ignore", "--quiet", "--", name, status=1) is not None


def ask(folder: Path, *arguments: str, status: int = 0) -> str | None:
    """Return what git prints, or None if it is missing or exits with another status."""
    import subprocess

    # Not a git.cmd, whose arguments a shell would read.
    if (program := which("git.exe" if os.name == "nt" else "git")) is None:
        return None
    try:
        finished = subprocess.run(
            # A repository's own configuration can name a file monitor for git to run.
            [program, "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(finished.stdout) if finished.returncode == status else None
