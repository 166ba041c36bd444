"""Where amp keeps its own files."""

import os
from pathlib import Path

from amp_cli.database import storage_errors

STATE_FOLDER = ".amp"


def state_folder(workdir: Path) -> Path:
    """Return the workdir's `.amp`, making it private and invisible to git if it is new."""
    folder = workdir / STATE_FOLDER
    ignore = folder / ".gitignore"
    with storage_errors(folder):
        if not ignore.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(0o700)  # an agent may have made it first, for its drafts
            ignore.write_bytes(b"*\n")
    return folder


def data_folder() -> Path:
    """Return the user's folder for the built-in broker and operator logins. It may not exist."""
    if home := os.environ.get("AMP_HOME"):
        return Path(home).expanduser()
    from platformdirs import user_data_path

    return user_data_path("amp-chat", appauthor=False)
