"""Finding a program on PATH, and never in the current folder, which may be a stranger's."""

import os
from pathlib import Path


def which(name: str, path: str | None = None, *, windows: bool = os.name == "nt") -> str | None:
    """Return a program's full path. `name` is a bare name, or a full path itself.

    shutil.which looks in the current folder first on Windows, and obeys a relative PATH entry.
    """
    endings = [""]
    if windows:
        known = (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = endings if Path(name).suffix.lower() in filter(None, known) else known
    for folder in (os.environ.get("PATH", os.defpath) if path is None else path).split(os.pathsep):
        for ending in endings:
            found = Path(folder.strip('"'), name + ending)
            if found.is_absolute() and os.access(found, os.X_OK) and found.is_file():
                return str(found)
    return None
