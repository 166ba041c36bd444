"""Writes docs/commands.md from the app's own help: `make docs`."""

from pathlib import Path

import typer
from typer.main import get_command

from amp_cli.cli.app import app

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/commands.md"


def contexts(command=None, name="amp", parent=None):
    """Yield a context for every command, groups before their members."""
    command = command or get_command(app)
    context = typer.Context(command, parent, name, terminal_width=96, **command.context_settings)
    yield context
    for inner_name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from contexts(inner, inner_name, context)


def reference():
    sections = (f"## {one.command_path}\n\n```text\n{one.get_help()}\n```\n" for one in contexts())
    head = (
        "# Commands\n\nThis is each command's `--help`, written here by `make docs`. "
        "[Scripting](scripting.md#output) has the exit statuses and JSON events.\n"
    )
    return "\n".join((head, *sections))


if __name__ == "__main__":
    PAGE.write_bytes(reference().encode())
