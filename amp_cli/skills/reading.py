"""One SKILL.md: optional YAML front matter, then Markdown. Its folder gives it its name."""

import re
from dataclasses import dataclass
from pathlib import Path

from amp_cli.errors import ConfigError
from amp_cli.workdir.textfile import plain_newlines, read_text

MAX_FRONT_MATTER_CHARS = 64_000

_OPENING = re.compile(r"\s*-{3,}[^\S\n]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.\.\.)[^\S\n]*$", re.MULTILINE)
_DESCRIPTION = re.compile(r"^description:(.*(?:\n(?:[ \t].*|$))*)", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """A skill as it was read. `body` is its instructions, and `text` the whole file."""

    path: Path
    text: str
    front_matter: str
    body: str

    @property
    def name(self) -> str:
        """The name that `amp run` and --skill know it by."""
        return self.path.parent.name

    @property
    def description(self) -> str:
        """What its author says it is for."""
        import yaml

        # Agents accept front matter that is not YAML, such as "description: Use when: ...", so
        # people write it. Only this entry is parsed, and it stands as typed if that fails.
        entry = _DESCRIPTION.search(self.front_matter)
        if entry is None:
            return ""
        try:
            value = yaml.load(entry[0], yaml.BaseLoader)["description"]
        except (yaml.YAMLError, RecursionError, TypeError):
            value = None
        return " ".join((value if isinstance(value, str) else entry[1]).split())


def read_plain(path: Path) -> str:
    """Return a file's text with plain newlines."""
    return plain_newlines(read_text(path))


def read_skill(path: Path) -> Skill:
    """Read a SKILL.md."""
    text = read_plain(path)
    front_matter, body = "", text
    if opening := _OPENING.match(text):
        closing = _CLOSING.search(text, opening.end(), MAX_FRONT_MATTER_CHARS)
        if closing is None:
            raise ConfigError(
                f"The front matter of {path} does not end "
                f"(it may have {MAX_FRONT_MATTER_CHARS:,} characters).",
                hint="Close it with a line of three hyphens.",
            )
        front_matter, body = text[opening.end() : closing.start()], text[closing.end() :]
    if not body.strip():
        raise ConfigError(f"{path} has no instructions.", hint="Write them below the front matter.")
    return Skill(path, text, front_matter, body.lstrip("\n").rstrip())
