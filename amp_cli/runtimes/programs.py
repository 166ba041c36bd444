"""Finding the program that a runtime runs."""

import os
import shlex
from pathlib import Path

from amp_cli.errors import ConfigError
from amp_cli.which import which


def split(command: str, *, windows: bool = os.name == "nt") -> list[str]:
    """Split a command into words as a shell would, expanding nothing."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if windows:
        lexer.escape = ""  # there a backslash separates folders
    try:
        return list(lexer)
    except ValueError as error:
        raise ConfigError(
            f"Cannot split the command: {str(error).lower()}.", hint="Check its quotes."
        ) from error


def command_line(command: str, workdir: Path) -> list[str]:
    """Return the arguments of an --exec command, starting with its program's full path."""
    words = split(command)
    if not words:
        raise ConfigError("The command is empty.", hint='Give one, such as "python agent.py".')
    return [find_program(words[0], workdir), *words[1:]]


def find_program(name: str, workdir: Path) -> str:
    """Return the full path of a program: a bare name is on PATH, a path starts at the workdir."""
    local = workdir.absolute() / os.path.expanduser(name)  # noqa: PTH111 (Path's can raise)
    if found := which(name if Path(name).name == name else str(local)):
        return found
    if os.path.isfile(local):  # noqa: PTH113 (Path's can raise)
        raise ConfigError(
            f"{name} is a file, but not a program that can be run by that name.",
            hint=f'Name its interpreter, as in "python {name}", '
            "or make it executable and give its path (./NAME).",
        )
    raise ConfigError(
        f"Cannot find the program {name!r}.",
        hint="Install it or put it on PATH, or choose another runtime.",
    )
