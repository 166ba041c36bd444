"""Where amp keeps what belongs to the user, and not to one workdir."""

import os
from pathlib import Path


def data_folder() -> Path:
    """Return the user's folder for the built-in broker, logins and trust. It may not exist."""
    if home := os.environ.get("AMP_HOME"):
        return Path(home).expanduser()
    from platformdirs import user_data_path

    return user_data_path("amp-chat", appauthor=False)
