"""Where skills are kept. The workdir's come first, then the user's, then amp's own."""

import os
from difflib import get_close_matches
from pathlib import Path

from amp_cli import trust
from amp_cli.errors import UsageError
from amp_cli.protocol.text import one_line
from amp_cli.secrets import hide_tokens
from amp_cli.skills.reading import Skill, read_skill

_PACKAGE = Path(__file__).parents[1]
# A wheel carries a copy of the repository's skills/. A checkout uses the original.
_IN_WHEEL = _PACKAGE / "bundled_skills"
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "skills"

_FILE_NAMES = ("skill.md", "skill.md.txt")  # Notepad adds .txt, and Explorer hides it
_IN_WORKDIR = ("", ".agents", ".claude", ".codex", ".gemini", ".opencode")
_IN_HOME = (".agents", ".claude", ".codex", ".gemini", ".config/opencode")


class NoSuchSkill(UsageError):
    """No skill folder has a skill of this name."""

    code = "no_such_skill"


def skill_files(workdir: Path) -> dict[str, Path]:
    """Return the SKILL.md that each lowercase name stands for, in order of name."""
    folders = [
        *(workdir / host / "skills" for host in _IN_WORKDIR),
        *(Path.home() / host / "skills" for host in _IN_HOME),
        BUNDLED,
    ]
    found: dict[str, Path] = {}
    for folder in folders:
        for inner in _entries(folder):
            if path := _skill_file(inner):
                found.setdefault(inner.name.lower(), path)
    return dict(sorted(found.items()))


def find_skill(workdir: Path, name: str) -> Skill:
    """Return the skill with this name, or at this path: a Markdown file or a skill's folder."""
    known = skill_files(workdir)
    wanted = name.lstrip("/$").lower()  # as it is typed to an agent
    given = workdir / name
    path = known.get(wanted) or _skill_file(given)
    if path is None and given.suffix.lower() == ".md" and os.path.isfile(given):  # noqa: PTH113
        path = given
    if path is None:
        close = get_close_matches(wanted, known, n=1)
        guess = f"Did you mean {one_line(close[0])}? " if close else ""
        raise NoSuchSkill(
            f"There is no skill {hide_tokens(one_line(name, 80))}.",
            hint=f"{guess}`amp skills list` shows them. A new one goes in skills/NAME/SKILL.md.",
        )
    check_skill_link(workdir, path)
    return read_skill(path)


def check_skill_link(workdir: Path, path: Path) -> None:
    """Ask before following a link out of the workdir, unless it leads to the user's own skills."""
    own = (Path.home() / host / "skills" for host in _IN_HOME)
    if not any(map(Path(os.path.realpath(path)).is_relative_to, map(os.path.realpath, own))):
        trust.check_link(workdir, path)


def _skill_file(folder: Path) -> Path | None:
    return next((path for path in _entries(folder) if path.name.lower() in _FILE_NAMES), None)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []  # missing, or not a folder that we may look into
