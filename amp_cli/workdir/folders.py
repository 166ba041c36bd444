"""A workdir's `.amp`, and telling the one that this user's amp wrote from one that came with it.

Its databases name commands to run and files to read and write, so a planted one is never opened.
amp seals the folder with inode numbers, which no clone, archive or copy carries over. That needs
nothing from the home folder, and holds when the workdir is renamed.
"""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from amp_cli import git, trust
from amp_cli.database import storage_errors

STATE_FOLDER = ".amp"
CONTACTS_FILE = "contacts.db"
_SEAL, _IGNORE = "origin", ".gitignore"
_DATABASES = (".db", ".db-wal", ".db-journal")
# Where saved chats and a team keep what they run, read and write.
_SAVED_SETTINGS = (
    "SELECT DISTINCT settings FROM chats",
    "SELECT DISTINCT runtime FROM agents",
    "SELECT DISTINCT 'a schedule: ' || prompt FROM schedules",
    "SELECT 'a contact: ' || name || ' at ' || url FROM links",
)
MAX_SHOWN = 40
_COPY_SECONDS = 0.005


def state_folder(workdir: Path) -> Path:
    """Return the workdir's `.amp`: private, invisible to git, and the user's own or trusted."""
    folder = workdir / STATE_FOLDER
    with storage_errors(folder):
        if os.path.lexists(folder):
            trust.check_link(workdir, folder.absolute())
        folder.mkdir(mode=0o700, exist_ok=True)
        entries = [*folder.iterdir()]  # before the seal is read: another amp seals, then adds
        databases = [path for path in entries if path.name.lower().endswith(_DATABASES)]
        links = [path for path in entries if path.is_symlink()]
        seal = _read(folder / _SEAL)
        if not (seal and seal == _fingerprint(folder, links) and _are_private(folder, databases)):
            deep_links = [path for path in folder.rglob("*") if path.is_symlink()]
            if deep_links or (databases and (seal or not _predates_seals(folder, databases))):
                _ask(workdir, databases, deep_links)
            _adopt(folder, databases, links)
        if not _is_mine(folder):
            action = f"use its {STATE_FOLDER}, which another user of this machine can change"
            trust.require(workdir, trust.FolderRequest("owner", action, str(folder.stat().st_uid)))
        _ignore_all(folder)
    return folder


def _fingerprint(folder: Path, links: list[Path]) -> bytes:
    facts: list[object] = [folder.stat().st_ino, (folder / _SEAL).lstat().st_ino]
    facts += sorted((path.name, str(path.readlink())) for path in links if path.name != _SEAL)
    # A pull overwrites ignored files. Mostly their permissions show it, and git need not be run.
    repository = _repository(folder)
    if repository and (sys.platform == "win32" or repository.stat().st_mode & 0o077 in (0, 0o077)):
        facts += _tracked(folder).splitlines()
    return ascii(facts).encode()


def _are_private(folder: Path, databases: list[Path]) -> bool:
    """Some file systems give every file the same permissions, so the seal's are the measure."""
    allowed = (folder / _SEAL).stat().st_mode
    with suppress(FileNotFoundError):  # a log goes when its last reader does
        return not any(path.stat().st_mode & 0o077 & ~allowed for path in sorted(databases))
    return True


def _predates_seals(folder: Path, databases: list[Path]) -> bool:
    """Recognise what 0.1.0 wrote here: private, unknown to git, and not unpacked or copied."""
    ignore = folder / _IGNORE
    if sys.platform == "win32" or folder.stat().st_mode & 0o077 or not ignore.is_file():
        return False
    for found in (path.stat() for path in databases if path.suffix.lower() == ".db"):
        # A write sets both times alike. Whoever unpacks a file can set only one of them.
        if found.st_mode & 0o077 or found.st_ctime_ns != found.st_mtime_ns:
            return False
        # amp made the ignore file first and its databases later. A copy makes them all at once.
        if found.st_mtime - ignore.stat().st_ctime < _COPY_SECONDS:
            return False
    return not (_repository(folder) and _tracked(folder))


def _ask(workdir: Path, databases: list[Path], links: list[Path]) -> None:
    details = [f"{path.name} is a link to {os.path.realpath(path)}" for path in links]
    for path in databases:
        if path.suffix.lower() == ".db" and path.is_file() and path not in links:
            details += [f"{path.name}: {line}" for line in _saved_settings(path)] or [path.name]
    if len(details) > MAX_SHOWN:
        details[MAX_SHOWN:] = [f"and {len(details) - MAX_SHOWN} more, which are not shown"]
    request = trust.FolderRequest(
        STATE_FOLDER,
        f"use a {STATE_FOLDER} that your amp did not write here, and so to run the commands, read "
        "and write the files and send the drafts that are saved in it",
        fix=f"delete {STATE_FOLDER} to start afresh",
        details=tuple(details),
    )
    trust.require(workdir, request, remember=False)  # the seal is the record


def _saved_settings(path: Path) -> Iterator[str]:
    """Read a copy, as SQLite writes beside any file whose log it reads."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        for suffix in ("", "-wal"):
            if (part := Path(f"{path}{suffix}")).is_file():
                shutil.copyfile(part, Path(scratch, f"copy{suffix}"))
        with closing(sqlite3.connect(Path(scratch, "copy"))) as db:
            db.set_progress_handler(lambda: True, 10_000_000)  # a view may never end
            for query in _SAVED_SETTINGS:
                with suppress(sqlite3.Error):
                    rows = db.execute(f"{query} LIMIT 1000").fetchall()
                    yield from (str(text) for (text,) in rows if text != "{}")


def _adopt(folder: Path, databases: list[Path], links: list[Path]) -> None:
    # Where nothing can be written, a folder that passed is still read, and judged again next time.
    with suppress(OSError):
        folder.chmod(0o700)  # an agent may have made it first, for its drafts
        for path in databases:
            if path.stat().st_mode & 0o077:
                path.chmod(0o600)
    with suppress(OSError):
        seal = folder / _SEAL
        if seal.is_symlink() or _read(seal):
            seal.unlink()
        with os.fdopen(os.open(seal, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(_fingerprint(folder, links))


def _ignore_all(folder: Path) -> None:
    """Also mend a file that a full disk left empty."""
    if b"*" not in (text := _read(folder / _IGNORE)).splitlines():
        with (folder / _IGNORE).open("ab") as file:
            file.write(b"\n*\n" if text else b"*\n")


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _is_mine(folder: Path) -> bool:
    return sys.platform == "win32" or folder.stat().st_uid == os.geteuid()


def _repository(folder: Path) -> Path | None:
    places = (one / ".git" for one in (folder.resolve() / _SEAL).parents)
    return next(filter(os.path.exists, places), None)


def _tracked(folder: Path) -> str:
    return git.ask(folder, "ls-files", "--stage", "--", ":(icase)*.db*") or ""
