"""`--tools read`: list, read and search the workdir, and nothing else.

Every runtime gets these tools in place of its own. The agent CLIs' own readers each let something
through (a search, a symlink, a shell), and none can know which files hold our secrets.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from amp_cli.errors import Refused
from amp_cli.runtimes.base import Host, Tool
from amp_cli.secrets import REMOVED, hide_keys, redact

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

_PATH = {"type": "string", "description": "Relative to your owner's folder, which is '.'."}
# Gemini hides an MCP tool that has the name of a denied tool of its own, such as read_file.
TOOLS = (
    Tool(
        name="list_folder",
        description="List a folder of your owner's project. Names of folders end in '/'.",
        parameters={"type": "object", "properties": {"path": _PATH}},
    ),
    Tool(
        name="read_text",
        description="Read a text file of your owner's project. A long file comes in pages: "
        "pass `next_offset` back as `offset`.",
        parameters={
            "type": "object",
            "properties": {"path": _PATH, "offset": {"type": "integer"}},
            "required": ["path"],
        },
    ),
    Tool(
        name="search_text",
        description="Find the lines in your owner's project that hold `text` (literal, any case).",
        parameters={
            "type": "object",
            "properties": {
                "text": {"type": "string"},
                "path": _PATH,
                "name": {"type": "string", "description": "A file name pattern, such as *.py."},
            },
            "required": ["text"],
        },
    ),
)


class _Arguments(msgspec.Struct):
    path: str = "."
    offset: int = 0
    text: str = ""
    name: str = "*"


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

    def call(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Run one of `TOOLS`, or raise Refused."""
        tools: dict[str, Callable[[Path, _Arguments], dict[str, Any]]] = {
            "list_folder": self._list,
            "read_text": self._read,
            "search_text": self._search,
        }
        if name not in tools:
            raise Refused(f"There is no tool {name!r}.")
        try:
            given = msgspec.convert(arguments, _Arguments, strict=False)
            path = self.root / given.path
            if not self._shared(path):
                raise Refused(f"{given.path} is private, or outside the shared folder.")
            return tools[name](path, given)
        except OSError as error:
            raise Refused(f"Cannot read {given.path}: {error.strerror}.") from error
        except (msgspec.ValidationError, ValueError) as error:
            raise Refused(f"Bad arguments: {error}.") from error

    def _list(self, folder: Path, given: _Arguments) -> dict[str, Any]:
        shown = list(islice(filter(self._shared, sorted(folder.iterdir())), MAX_ENTRIES + 1))
        names = [self._clean(path.name) + "/" * path.is_dir() for path in shown[:MAX_ENTRIES]]
        return {"entries": names, "more": len(shown) > MAX_ENTRIES}

    def _read(self, path: Path, given: _Arguments) -> dict[str, Any]:
        text, start = self._text(path), max(given.offset, 0)
        end = start + MAX_PAGE_CHARS
        return {"text": text[start:end], "next_offset": end if end < len(text) else None}

    def _search(self, start: Path, given: _Arguments) -> dict[str, Any]:
        if not given.text:
            raise Refused("Give the text to search for.")
        start.stat()
        found = list(islice(self._matches(start, given), MAX_MATCHES + 1))
        return {"matches": found[:MAX_MATCHES], "more": len(found) > MAX_MATCHES}

    def _matches(self, start: Path, given: _Arguments) -> Iterator[dict[str, Any]]:
        wanted = given.text.casefold()
        for path in self._walk(start.resolve()):
            if not fnmatch(path.name, given.name):
                continue
            try:
                text = self._text(path)
            except (OSError, Refused):
                continue
            if wanted not in text.casefold():
                continue
            name = self._clean(path.relative_to(self.root).as_posix())
            for number, line in enumerate(text.split("\n"), 1):
                if wanted in line.casefold():
                    yield {"path": name, "line": number, "text": line.rstrip()[:MAX_MATCH_CHARS]}

    def _walk(self, start: Path) -> Iterator[Path]:
        if start.is_file():
            yield start
        for parent, folders, files in os.walk(start):
            here = Path(parent)
            folders[:] = sorted(
                name for name in folders if name not in _NOT_SEARCHED and self._shared(here / name)
            )
            for name in sorted(files):
                path = here / name
                # Its folder has passed, so only a file that is special in itself needs judging.
                special = _PRIVATE.fullmatch(name) or path in self.hidden or path.is_symlink()
                if not special or self._shared(path):
                    yield path

    def _shared(self, path: Path) -> bool:
        """Say whether both the path as written and the place it leads to may be seen."""
        # The written path is judged first: on Windows, resolving \\host\share would connect to it.
        for resolve in (os.path.abspath, os.path.realpath):
            place = Path(resolve(path))
            if not place.is_relative_to(self.root) or any(map(place.is_relative_to, self.hidden)):
                return False
            if any(_PRIVATE.fullmatch(part) for part in place.relative_to(self.root).parts):
                return False
        return True

    def _text(self, path: Path) -> str:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refused(f"{path.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        if not path.is_file():  # opening a named pipe would hang
            raise Refused(f"{path.name or '.'} is not a file.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), "replace")
        if "\0" in text:
            raise Refused(f"{path.name} is not text.")
        # Cleaned whole, before paging or matching, so a secret cannot be had piece by piece.
        return self._clean(text)

    def _clean(self, text: str) -> str:
        return hide_keys(redact(text, self.secrets), REMOVED)  # other agents' keys too
