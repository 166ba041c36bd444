"""`--tools read`: list, read and search the workdir, and nothing else.

Every runtime gets these tools in place of its own. The agent CLIs' own readers each let something
through (a search, a symlink, a shell), and none can know which files hold our secrets.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from amp_cli.errors import Refused
from amp_cli.runtimes.base import Host
from amp_cli.secrets import REMOVED, hide_keys, redact
from amp_cli.tools import Result, Tool

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_PAGE_CHARS = 30_000
MAX_ENTRIES = 500
MAX_MATCHES = 100
MAX_MATCH_CHARS = 300

# .git is here because its objects and config can hold whatever the others do.
_PRIVATE = re.compile(
    r"\.env.*|.*\.env|\.amp|\.amp-team|\.agent-mailer|\.git"
    r"|\.(ssh|gnupg|aws|netrc|npmrc|pypirc|git-credentials|claude(\.json)?|codex|gemini)",
    re.IGNORECASE | re.DOTALL,
)
_NOT_SEARCHED = {"node_modules", "__pycache__", ".venv"}

Where = Annotated[str, Meta(description="Relative to your owner's folder, which is '.'.")]


@dataclass(frozen=True)
class Files:
    """A view of one folder, without its private files and with secrets removed from the rest."""

    root: Path  # resolved
    secrets: Sequence[str] = field(repr=False)
    hidden: Sequence[Path] = ()  # resolved

    @classmethod
    def of(cls, host: Host) -> "Files":
        """Return the view of a host's workdir, which may be as wide as the home folder."""
        root, home = host.workdir.resolve(), Path.home()
        logins = [*home.glob(".*"), home / "Library", home / "AppData"]
        if amp_home := os.environ.get("AMP_HOME"):
            logins.append(Path(amp_home).expanduser())
        places = (Path(os.path.realpath(path)) for path in logins)
        return cls(root, list(host.secrets), [place for place in places if root in place.parents])

    def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        """Run one of `TOOLS`, or raise Refused."""
        tool = _FileTool.among(_TOOLS, name).parse(arguments)
        try:
            if not self.shares(self.root / tool.path):
                raise Refused(f"{tool.path} is private, or outside the shared folder.")
            return tool.run(self)
        except OSError as error:
            raise Refused(f"Cannot read {tool.path}: {error.strerror}.") from error
        except ValueError as error:
            raise Refused(f"Bad arguments: {error}.") from error

    def walk(self, start: Path) -> Iterator[Path]:
        """Yield the files to search."""
        if start.is_file():
            yield start
        for parent, folders, files in os.walk(start):
            here = Path(parent)
            folders[:] = sorted(
                name for name in folders if name not in _NOT_SEARCHED and self.shares(here / name)
            )
            for name in sorted(files):
                path = here / name
                # Its folder has passed, so only a file that is special in itself needs judging.
                special = _PRIVATE.fullmatch(name) or path in self.hidden or path.is_symlink()
                if not special or self.shares(path):
                    yield path

    def shares(self, path: Path) -> bool:
        """Say whether both the path as written and the place it leads to may be seen."""
        # The written path is judged first: on Windows, resolving \\host\share would connect to it.
        for resolve in (os.path.abspath, os.path.realpath):
            place = Path(resolve(path))
            if not place.is_relative_to(self.root) or any(map(place.is_relative_to, self.hidden)):
                return False
            if any(_PRIVATE.fullmatch(part) for part in place.relative_to(self.root).parts):
                return False
        return True

    def text(self, path: Path) -> str:
        """Return a file's text, without secrets."""
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refused(f"{path.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        if not path.is_file():  # opening a named pipe would hang
            raise Refused(f"{path.name or '.'} is not a file.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), "replace")
        if "\0" in text:
            raise Refused(f"{path.name} is not text.")
        # Cleaned whole, before paging or matching, so a secret cannot be had piece by piece.
        return self.clean(text)

    def clean(self, text: str) -> str:
        """Remove secrets."""
        return hide_keys(redact(text, self.secrets), REMOVED)  # other agents' keys too


class _FileTool(Tool[Files], kw_only=True, forbid_unknown_fields=False):
    path: Where = "."


class _List(_FileTool):
    """List a folder of your owner's project. Names of folders end in '/'."""

    tool = "list_folder"

    def run(self, files: Files) -> Result:
        entries = sorted((files.root / self.path).iterdir())
        shown = list(islice(filter(files.shares, entries), MAX_ENTRIES + 1))
        names = [files.clean(path.name) + "/" * path.is_dir() for path in shown[:MAX_ENTRIES]]
        return {"entries": names, "more": len(shown) > MAX_ENTRIES}


class _Read(_FileTool, kw_only=True):
    """Read a text file of your owner's project. A long file comes in pages: pass `next_offset`
    back as `offset`."""

    tool = "read_text"  # Gemini hides a tool with the name of a denied one, such as read_file
    path: Where
    offset: int = 0

    def run(self, files: Files) -> Result:
        text, start = files.text(files.root / self.path), max(self.offset, 0)
        end = start + MAX_PAGE_CHARS
        return {"text": text[start:end], "next_offset": end if end < len(text) else None}


class _Search(_FileTool, kw_only=True):
    """Find the lines in your owner's project that hold `text` (literal, any case)."""

    tool = "search_text"
    text: Annotated[str, Meta(min_length=1)]
    name: Annotated[str, Meta(description="A file name pattern, such as *.py.")] = "*"

    def run(self, files: Files) -> Result:
        found = list(islice(self._matches(files), MAX_MATCHES + 1))
        return {"matches": found[:MAX_MATCHES], "more": len(found) > MAX_MATCHES}

    def _matches(self, files: Files) -> Iterator[Result]:
        wanted, start = self.text.casefold(), files.root / self.path
        start.stat()
        for path in files.walk(start.resolve()):
            try:
                text = files.text(path) if fnmatch(path.name, self.name) else ""
            except (OSError, Refused):
                continue
            if wanted not in text.casefold():
                continue
            name = files.clean(path.relative_to(files.root).as_posix())
            for number, line in enumerate(text.split("\n"), 1):
                if wanted in line.casefold():
                    yield {"path": name, "line": number, "text": line.rstrip()[:MAX_MATCH_CHARS]}


_TOOLS = {tool.tool: tool for tool in (_List, _Read, _Search)}
TOOLS = [tool.spec() for tool in _TOOLS.values()]
