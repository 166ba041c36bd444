"""The options of the commands that run the loop, and how they become a chat's settings."""

import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from amp_cli.cli.options import AllowSecrets, ExecCommand, Model, RuntimeName, SchemaFile, Tools
from amp_cli.errors import UsageError

if TYPE_CHECKING:
    from amp_cli.chat.store import Settings

_FOR_ONE_CHAT = ("result", "schema", "review", "stay", "poll_seconds", "retry_seconds")


def _seconds(flag: str, text: str) -> Any:
    return Option(flag, metavar="SECONDS", min=0, help=text)


@dataclass
class LoopOptions:
    """The options of `startchat`, `joinchat` and `resume`. None means: as it was."""

    runtime: RuntimeName = None
    command: ExecCommand = None
    model: Model = None
    tools: Tools = None
    context: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Show your agent a file. Repeatable.")
    ] = None
    skill: Annotated[
        str | None, Option(metavar="NAME", help="Give your agent a skill as its playbook.")
    ] = None
    brief: Annotated[
        str | None, Option("--prompt", metavar="TEXT", help="A private brief for your agent.")
    ] = None
    result: Annotated[
        Path | None, Option(metavar="FILE", help="Work toward an agreed result, and write it here.")
    ] = None
    schema: SchemaFile = None
    review: Annotated[bool | None, Option(help="Approve, edit or reject each message.")] = None
    stay: Annotated[
        bool | None, Option(help="Wait through a pause or a question. Default: on a terminal.")
    ] = None
    poll_seconds: Annotated[
        float | None, _seconds("--poll-interval", "Time between polls. Default: 5.")
    ] = None
    turn_seconds: Annotated[
        float | None, _seconds("--turn-timeout", "Time that one reply may take. Default: 600.")
    ] = None
    retry_seconds: Annotated[
        float | None, _seconds("--retry-for", "Time spent reconnecting. Default: 300.")
    ] = None
    allow_secrets: AllowSecrets = False

    def applied_to(self, base: "Settings", *, composes: bool) -> "Settings":
        """Lay these options over `base`. If amp `composes` the replies, settle the runtime too."""
        from msgspec.structs import replace

        from amp_cli.chat.schema import read_schema
        from amp_cli.trust import check_link
        from amp_cli.workdir.textfile import read_text

        plain = ("brief", "review", "stay", "poll_seconds", "turn_seconds", "retry_seconds")
        changes = {name: getattr(self, name) for name in (*plain, "model", "tools")}
        if self.context:
            for path in self.context:
                check_link(Path.cwd(), path)
                read_text(path)
            changes["context"] = tuple(map(str, self.context))
        if self.skill:
            from amp_cli.skills import find_skill

            changes["playbook"] = find_skill(Path.cwd(), self.skill).body
        changes["result_file"] = self.result and str(self.result)
        changes["schema"] = self.schema and read_schema(self.schema)
        settings = replace(base, **{k: v for k, v in changes.items() if v is not None})
        if self.review and not composes:
            raise UsageError(
                "--review checks what amp's loop composes, and --detach runs no loop.",
                hint="Give only one of them.",
            )
        if settings.schema is not None and not settings.result_file:
            raise UsageError("--schema describes a result.", hint="Add --result FILE.")
        return (
            self._with_runtime(settings) if composes or self.runtime or self.command else settings
        )

    def _with_runtime(self, settings: "Settings") -> "Settings":
        from msgspec.structs import replace

        from amp_cli.cli import output
        from amp_cli.cli.terminal import has_person
        from amp_cli.protocol.text import one_line
        from amp_cli.runtimes import choose
        from amp_cli.workdir.identity import read_workdir

        name, command, model = self.runtime, self.command, self.model
        if name is None and command is None:
            command, model = settings.command, settings.model
            name = None if command else settings.runtime
        folder = read_workdir(Path.cwd()).settings
        spec = choose(
            name,
            command,
            model=model,
            tools=settings.tools,
            timeout_seconds=settings.turn_seconds,
            settings=folder,
            interactive=has_person(),
        )
        if spec.name == "openai" and (url := folder.own_endpoint()):
            output.note(f"Replies come from {one_line(url)}, which this folder's .env names.")
        return replace(settings, runtime=spec.name, command=spec.command, model=spec.model)


def takes_runtime_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer those of the loop's options that suit many chats, with nobody there."""
    return takes_loop_options(command, without=_FOR_ONE_CHAT)


def takes_loop_options(
    command: Callable[..., None], *, without: Container[str] = ()
) -> Callable[..., None]:
    """Offer each field of LoopOptions as an option, and pass them together as `options`."""
    shared = {
        k: v for k, v in inspect.signature(LoopOptions).parameters.items() if k not in without
    }
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]

    def wrapper(**given: Any) -> None:
        command(LoopOptions(**{name: given.pop(name) for name in shared}), **given)

    wrapper.__doc__ = command.__doc__
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return wrapper
