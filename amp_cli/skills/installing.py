"""Copying amp's skills to where coding agents look for them.

Each copy carries a checksum of itself. So any later amp can tell a copy that is merely old from
one that somebody has edited, which it leaves alone.
"""

import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Literal

from amp_cli.atomic import write_file
from amp_cli.database import storage_errors
from amp_cli.errors import ConfigError
from amp_cli.skills.finding import BUNDLED, check_skill_link
from amp_cli.skills.reading import read_plain

# Claude Code reads only the first. Codex, Gemini CLI and opencode all read the second.
HOST_FOLDERS = (".claude/skills", ".agents/skills")

Outcome = Literal["installed", "current", "updated", "replaced", "kept"]

_COMMAND = re.compile(r"(^ *|(?<=`))amp(?= [a-z])", re.MULTILINE)
_STAMP = re.compile(r"^metadata:\n  amp-checksum: sha256-\w+\n", re.MULTILINE)


def install_skills(root: Path, command: str, *, force: bool) -> Iterator[tuple[Path, Outcome]]:
    """Install under a project or home folder, with `command` for `amp`. Yield what was done."""
    for folder in HOST_FOLDERS:
        for source in sorted(BUNDLED.glob("*/SKILL.md")):
            text = _stamped(_COMMAND.sub(lambda found: found[1] + command, read_plain(source)))
            path = root / folder / source.relative_to(BUNDLED)
            if root != Path.home():
                check_skill_link(root, path)
            with storage_errors(path):
                outcome = _outcome(path, text, force)
                if outcome not in ("current", "kept"):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_file(path, text.encode())  # half would pass for an edited file
            yield path, outcome


def _outcome(path: Path, wanted: str, force: bool) -> Outcome:
    if not path.exists():
        return "installed"
    try:
        text = read_plain(path)
    except ConfigError:
        text = ""  # amp writes nothing that it cannot read, so this is someone's own
    if text == wanted:
        return "current"
    if _STAMP.search(text) and text == _stamped(_STAMP.sub("", text, count=1)):
        return "updated"
    return "replaced" if force else "kept"


def _stamped(text: str) -> str:
    stamp = f"metadata:\n  amp-checksum: sha256-{sha256(text.encode()).hexdigest()[:16]}"
    return text.replace("\n---\n", f"\n{stamp}\n---\n", 1)
