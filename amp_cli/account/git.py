"""Asking git whether a file with a key in it could end up in a commit."""

import subprocess
from pathlib import Path

TIMEOUT_SECONDS = 10


def is_tracked(folder: Path, name: str) -> bool:
    """Say whether git already follows the file."""
    return _status(folder, "ls-files", "--error-unmatch", "--", name) == 0


def is_unignored(folder: Path, name: str) -> bool:
    """Say whether the file is in a repository, and `git add` would take it."""
    return _status(folder, "check-ignore", "--quiet", "--", name) == 1


def _status(folder: Path, *arguments: str) -> int | None:
    try:
        return subprocess.run(
            # A repository's own configuration can name a file monitor for git to run.
            ["git", "-c", "core.fsmonitor=false", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        ).returncode
    except (OSError, subprocess.TimeoutExpired):
        return None
