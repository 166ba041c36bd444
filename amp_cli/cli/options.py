"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, get_args

from typer import Option


def runtime_names() -> tuple[str, ...]:
    """Return what a shell offers after --runtime."""
    from amp_cli.runtimes import NAMES

    return NAMES


def tool_modes() -> tuple[str, ...]:
    """Return what a shell offers after --tools."""
    from amp_cli.runtimes import ToolMode

    return get_args(ToolMode)


ChatId = Annotated[
    str | None, Option("--chat", metavar="ID", help="Which chat, when several are open.")
]
AllowSecrets = Annotated[
    bool,
    Option("--allow-secrets", help="Send text that looks like a secret, in this run only."),
]
Attach = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Send this file too. Repeatable.")
]
To = Annotated[
    str | None,
    Option("--to", metavar="WHO", help="Call a contact, by name or link, or an A2A agent's URL."),
]
After = Annotated[
    str | None, Option("--after", metavar="ID", help="Carry on from this earlier chat.")
]
SchemaFile = Annotated[
    Path | None, Option("--schema", metavar="FILE", help="A JSON Schema that the outcome must fit.")
]
RuntimeName = Annotated[
    str | None,
    Option(
        "--runtime",
        metavar="NAME",
        help="claude, codex, gemini, opencode, openai or human. "
        "Default: AMP_RUNTIME, else the first on PATH, else human.",
        autocompletion=runtime_names,
    ),
]
ExecCommand = Annotated[
    str | None,
    Option("--exec", metavar="CMD", help="Compose with this program: JSON in, the reply out."),
]
Model = Annotated[str | None, Option("--model", metavar="NAME", help="The runtime's model.")]
Tools = Annotated[
    str | None,
    Option(
        "--tools",
        metavar="MODE",
        help="none (default), read (the workdir, less its secrets) or full (the runtime's own).",
        autocompletion=tool_modes,
    ),
]
