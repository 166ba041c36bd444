"""`--tools read`: list, read and search the workdir, and nothing else.

Every runtime gets these tools in place of its own. The agent CLIs' own readers each let something
through (a search, a symlink, a shell), and none can know which files hold our secrets.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from amp_cli.errors import Refused
from amp_cli.runtimes.base import Host
from amp_cli.secrets import REMOVED, Readable, hide_keys, remove_secrets
from amp_cli.tools import Result, Tool, fitting, page

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_ENTRIES = 500
MAX_MATCHES = 100
MAX_MATCH_CHARS = 300

_NOT_SEARCHED = {"node_modules", "__pycache__", ".venv"}

Where = Annotated[str, Meta(description="Relative to your owner's folder, which is '.'.")]


@dataclass(frozen=True)
class Files:
    """A view of one folder, without its private files and with secrets removed from the rest."""

    root: Path  # resolved
    secrets: Sequence[str] = field(repr=False)
    others: Sequence[Path] = ()  # more folders to show, resolved

    @classmethod
    def of(cls, host: Host) -> "Files":
        """Return the view of a host's workdir."""
        return cls(
            host.workdir.resolve(), list(host.secrets), [one.resolve() for one in host.readable]
        )

    @cached_property
    def _views(self) -> list[Readable]:
        return [Readable(folder) for folder in (self.root, *self.others)]

    def shares(self, path: Path) -> bool:
        """Say whether a path may be seen."""
        return any(view.allows(path) for view in self._views)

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
            yield from filter(self.shares, (here / name for name in sorted(files)))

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
        return hide_keys(remove_secrets(text, self.secrets), REMOVED)  # other agents' keys too


class _FileTool(Tool[Files], kw_only=True, forbid_unknown_fields=False):
    changes: ClassVar = False
    path: Where = "."


class _List(_FileTool):
    """List a folder of your owner's project. Names of folders end in '/'."""

    tool = "list_folder"

    def run(self, files: Files) -> Result:
        entries = sorted((files.root / self.path).iterdir())
        shown = filter(files.shares, entries)
        names = (files.clean(path.name) + "/" * path.is_dir() for path in shown)
        return fitting("entries", names, MAX_ENTRIES)


class _Read(_FileTool, kw_only=True):
    """Read a text file of your owner's project. A long file comes in pages: pass `next_offset`
    back as `offset`."""

    tool = "read_text"  # Gemini hides a tool with the name of a denied one, such as read_file
    path: Where
    offset: int = 0

    def run(self, files: Files) -> Result:
        return page(files.text(files.root / self.path), self.offset)


class _Search(_FileTool, kw_only=True):
    """Find the lines in your owner's project that hold `text` (literal, any case)."""

    tool = "search_text"
    text: Annotated[str, Meta(min_length=1)]
    name: Annotated[str, Meta(description="A file name pattern, such as *.py.")] = "*"

    def run(self, files: Files) -> Result:
        return fitting("matches", self._matches(files), MAX_MATCHES)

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
            inside = path.is_relative_to(files.root)
            name = files.clean((path.relative_to(files.root) if inside else path).as_posix())
            for number, line in enumerate(text.split("\n"), 1):
                if wanted in line.casefold():
                    yield {"path": name, "line": number, "text": line.rstrip()[:MAX_MATCH_CHARS]}


_TOOLS = {tool.tool: tool for tool in (_List, _Read, _Search)}
TOOLS = [tool.spec() for tool in _TOOLS.values()]
