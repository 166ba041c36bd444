"""Where amp keeps what belongs to the user, and not to one workdir."""

import os
from pathlib import Path


def data_folder() -> Path:
    """Return the user's folder for the built-in broker, logins and trust. It may not exist."""
    if home := os.environ.get("AMP_HOME"):
        return Path(home).expanduser()
    from platformdirs import user_data_path

    return user_data_path("amp-chat", appauthor=False)


def make_private(folder: Path) -> None:
    """Make a folder of the data folder, and that too if need be, for this user alone."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
