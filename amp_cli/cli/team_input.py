"""What people give the team commands: names, text, JSON and files."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from amp_cli.cli.terminal import Terminal
from amp_cli.errors import ConfigError, UsageError
from amp_cli.protocol.transcript import Attachment, Message
from amp_cli.protocol.wire import MAX_FILE_BYTES
from amp_cli.runtimes import attached
from amp_cli.team import rules
from amp_cli.team.core import Team
from amp_cli.trust import check_link
from amp_cli.workdir.attachments import check_source
from amp_cli.workdir.textfile import decode, parse_json, read_text


def addressee(team: Team, typed: str) -> str:
    """Return the name that was meant, if it is that of an agent or group that answers."""
    meant = team.meant(typed)
    return rules.active(meant, team.layout().channels.get(meant)).name


def path(typed: str) -> Path:
    """Return the file that was typed, or dropped on the terminal, where no shell reads it."""
    if sys.platform != "win32":
        typed = re.sub(r"\\(.)", r"\1", typed)
    return Path(os.path.expanduser(typed.strip("'\"")))  # noqa: PTH111 (Path's can raise)


def channel(team: Team, typed: str) -> str:
    """Return what to give channel_read. To a person, a name made of digits is still a name."""
    found = team.layout().channels.get(team.meant(typed))
    return found.shown_id if found else typed


def arguments(source: str) -> dict[str, Any]:
    """Read a tool's arguments."""
    hint = """Give one object in single quotes, as in '{"name": "editor"}'."""
    try:
        value = parse_json(source)
    except ValueError as error:
        raise UsageError(f"The arguments are not JSON: {error}.", hint=hint) from error
    if not isinstance(value, dict):
        raise UsageError("The arguments are not a JSON object.", hint=hint)
    return value


def attachment(team: Team, path: Path, warn: Callable[[str], None]) -> Attachment:
    """Give the team a file, and say so if a model will not see it as it is."""
    check_link(team.workdir, path)
    check_source(path)
    with path.open("rb") as source:
        data = source.read(MAX_FILE_BYTES + 1)  # a pipe has no size up front
    file = team.attach(path.name, data)
    if attached.is_text(file):
        try:
            decode(data, str(path))
        except ConfigError as error:
            warn(f"{error.message} Agents will miss some of its characters. {error.hint}")
    elif not attached.images([Message(0, "", False, "", attachments=(file,))]):
        warn(f"{path} is not text or a small picture, so a model is shown only its name.")
    return file


def confirms_archive(terminal: Terminal, name: str) -> bool:
    """Ask before the one thing that cannot be undone."""
    answer = terminal.ask(
        f"Archive {name} for good? Its history stays, but there is no undo. [y/N]"
    )
    if answer.strip().lower() in ("y", "yes"):
        return True
    terminal.note("Nothing was archived.")
    return False


def edited(lines: Sequence[str]) -> list[str]:
    """Return the lines as the person leaves them in their editor."""
    import subprocess
    import tempfile

    from amp_cli.runtimes.programs import command_line

    default = "notepad" if sys.platform == "win32" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or default
    hint = "Set EDITOR to an editor that waits, as in `code --wait`."
    try:
        command = command_line(editor, Path())
    except ConfigError as error:
        raise ConfigError(error.message, hint=hint) from error
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "notes.txt"
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        if status := subprocess.call([*command, str(file)]):
            raise UsageError(
                f"The editor exited with status {status}, so nothing was changed.", hint=hint
            )
        return read_text(file).splitlines()
