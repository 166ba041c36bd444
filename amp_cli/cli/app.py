"""The table of commands, and the one place where errors become exit statuses.

A command's module is imported, and its options are built, only when that command runs. Each entry
names a module of this package and, in it, a function or a `typer.Typer`. The first line of its
docstring is its summary in `amp --help`.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from amp_cli import __version__
from amp_cli.cli import output
from amp_cli.cli.fast_start import skip_pydantic
from amp_cli.errors import AmpError, Exit, Interrupted, UsageError

SECTIONS = {
    "Chat": {
        "startchat": "chat:startchat",
        "joinchat": "chat:joinchat",
        "resume": "chat:resume",
        "note": "chat:note",
        "demo": "demo:demo",
    },
    "One step at a time": {
        "send": "steps:send",
        "wait": "steps:wait",
        "ask": "steps:ask",
        "close": "steps:close",
    },
    "A standing address": {
        "contacts": "contacts:contacts",
        "listen": "listen:listen",
    },
    "Look": {
        "chats": "saved_chats:chats",
        "status": "saved_chats:status",
        "transcript": "saved_chats:transcript",
        "result": "steps:result",
        "forget": "saved_chats:forget",
    },
    "For the human operator": {
        "login": "operator:login",
        "watch": "operator:watch",
        "continue": "operator:continue_",
    },
    "For coding agents": {
        "skills": "skills:skills",
        "run": "skills:run",
        "mcp": "skills:mcp",
        "wake": "skills:wake",
    },
    "Set up and host": {
        "init": "setup:init",
        "doctor": "setup:doctor",
        "trust": "setup:trust",
        "broker": "broker:broker",
        "team": "team:team",
    },
}
# The headings of a long list of options. Those that no heading names come first.
OPTION_GROUPS = {
    "Who replies": "--runtime --exec --model --tools --turn-timeout",
    "What your agent knows": "--prompt --context --skill",
    "The result": "--result --schema",
    "Your say": "--review --stay --allow-secrets",
    "The connection": "--broker --agent-id --allow-http --poll-interval --retry-for",
    "General": "--json -C -h",
}
_LONG_LIST = 16
_TARGETS = {name: target for section in SECTIONS.values() for name, target in section.items()}


def _load(name: str) -> Any:
    module, attribute = _TARGETS[name].split(":")
    return getattr(import_module(f"amp_cli.cli.{module}"), attribute)


def _summary(name: str) -> str:
    target = _load(name)
    text = target.info.help if isinstance(target, typer.Typer) else target.__doc__
    return str(text).strip().splitlines()[0]


def _add_option(command: Any, option: Any) -> None:
    if isinstance(command, TyperGroup):
        for inner in command.commands.values():
            _add_option(inner, option)
    command.params.append(option)


class _GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        params = self.get_params(ctx)
        if len(params) < _LONG_LIST:
            return super().format_options(ctx, formatter)
        titles = {flag: title for title, flags in OPTION_GROUPS.items() for flag in flags.split()}
        groups: dict[str, list[Any]] = {one: [] for one in ("Arguments", "Options", *OPTION_GROUPS)}
        for param in params:
            usual = "Arguments" if param.param_type_name == "argument" else "Options"
            title = next((titles[flag] for flag in param.opts if flag in titles), usual)
            groups[title] += filter(None, [param.get_help_record(ctx)])
        for title, rows in groups.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
        return None


class _LazyCommands(Mapping[str, Any]):
    """Commands by name, built on first use. Each also takes -C, so it may stand anywhere."""

    def __init__(self, workdir_option: Any) -> None:
        self._workdir_option = workdir_option

    def __iter__(self) -> Iterator[str]:
        return iter(_TARGETS)

    def __len__(self) -> int:
        return len(_TARGETS)

    def __getitem__(self, name: str) -> Any:
        target = _load(name)
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=name, no_args_is_help=True)
        else:
            holder.command(name, cls=_GroupedCommand)(target)
        command = typer.main.get_group(holder).commands[name]
        _add_option(command, self._workdir_option)
        return command


class _SectionedGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        workdir_option = self.params[0]
        workdir_option.expose_value = False
        self.commands = _LazyCommands(workdir_option)  # type: ignore[assignment]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _TARGETS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), _summary(name)) for name in section])
        super().format_options(ctx, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """The commands are already listed, in sections, above the options."""


def _enter(folder: Path | None) -> None:
    try:
        if folder is not None:
            os.chdir(folder.expanduser())
        Path.cwd()  # fails if the folder was deleted under the shell
    except OSError as error:
        raise UsageError(
            f"Cannot work in {folder or 'the current folder'}: {error.strerror}.",
            hint="Go to a folder that exists, or name one with -C.",
        ) from error


def _show_version(asked: bool) -> None:
    if asked:
        output.out(f"amp {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_SectionedGroup,
    no_args_is_help=True,
    rich_markup_mode=None,  # rich's help costs more than all the rest of start-up
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _amp(
    context: typer.Context,
    workdir: Annotated[
        Path | None,
        typer.Option("-C", metavar="DIR", callback=_enter, is_eager=True, help="Work in DIR."),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Let AI agents talk to each other.

    \b
    amp startchat "Agree on a name for our project"    # prints #TOKEN
    amp joinchat TOKEN                                 # the other side
    """
    from amp_cli.cli.terminal import has_person

    if has_person():
        from amp_cli import trust
        from amp_cli.cli.setup import ask_trust

        context.with_resource(trust.asking(ask_trust))


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    skip_pydantic()
    output.use_json("--json" in arguments)
    try:
        status = get_command(app).main(arguments, "amp", standalone_mode=False)
        return status if isinstance(status, int) else Exit.DONE
    except typer.TyperException as error:
        from amp_cli.secrets import hide_tokens

        message, context = error.format_message(), getattr(error, "ctx", None)
        if message.startswith("Usage:"):  # a group with no command: this is its help
            output.out(message)
            return Exit.DONE
        hint = f"See `{context.command_path if context else 'amp'} --help`."
        if message.startswith("No such option"):
            hint += " Put -- before a text that starts with a hyphen."
        return output.fail(UsageError(hide_tokens(message), hint=hint))
    except typer.Abort:
        return output.fail(Interrupted("Stopped."))
    except AmpError as error:
        return output.fail(error)
    except Exception:
        import traceback

        from amp_cli.secrets import hide_tokens

        output.note(hide_tokens(traceback.format_exc()))
        return output.fail(AmpError("amp hit a bug.", hint="Please report it with the text above."))
