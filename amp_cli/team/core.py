"""`Team`: the one way in for the command line, MCP and surfaces. Any thread may use it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from amp_cli.clock import Clock
from amp_cli.errors import ConfigError
from amp_cli.protocol.transcript import Attachment
from amp_cli.runtimes.base import RuntimeSpec
from amp_cli.team import effects, liveness, mentions, rules, turns
from amp_cli.team.model import (
    COORDINATOR,
    IN_PERSON,
    NOTICE,
    THE_OWNER,
    AgentSetup,
    Author,
    Composing,
    Layout,
    Person,
    TeamChannel,
    TeamMessage,
    TeamRefused,
    ToolCaller,
)
from amp_cli.team.store import TeamStore, storable
from amp_cli.team.toolkit import TeamCall, TeamTool
from amp_cli.team.tools import TOOLS, add_channel
from amp_cli.tools import Result, ToolSpec
from amp_cli.workdir.folders import STATE_FOLDER, state_folder

TEAM_FILE = "team.db"
DEFAULT_PARALLEL = 4
# What a turn's processes are given, so that their tool calls count as that turn's.
TURN_VARIABLE, WORKDIR_VARIABLE = "AMP_TEAM_TURN", "AMP_TEAM_WORKDIR"
_SETTINGS = ("exec",)  # the owner's command is stored as it must run


@dataclass(frozen=True)
class CallOutcome:
    """A tool's result, and the chain to wait for if a call from outside a turn caused work."""

    result: Result
    chain: int | None = None


class Team:
    """The team in one workdir. It queues turns; a `Runner` takes them."""

    def __init__(
        self, workdir: Path, clock: Clock | None = None, notify: Callable[[str], None] | None = None
    ) -> None:
        self.workdir = workdir.absolute()
        path = self.workdir / STATE_FOLDER / TEAM_FILE
        missing = ConfigError(
            f"There is no team in {self.workdir}.",
            hint="Make one.",
            cli_hint="Run `amp team init`.",
        )
        if not path.exists():
            raise missing
        self.store = TeamStore(state_folder(self.workdir) / TEAM_FILE, clock or Clock())
        with self.store.reading():
            complete = self.store.find(COORDINATOR)
        if not complete:
            self.close()
            raise missing
        self.store.upgrade(notify)

    @classmethod
    def create(
        cls,
        workdir: Path,
        runtime: RuntimeSpec,
        *,
        prompt: str | None = None,
        parallel: int = DEFAULT_PARALLEL,
        clock: Clock | None = None,
    ) -> Self:
        """Start a team that has only its coordinator."""
        from amp_cli.team.prompt import COORDINATOR_PROMPT

        rules.check_runtime(runtime.name)
        prompt = COORDINATOR_PROMPT if prompt is None else rules.checked_prompt(prompt)
        prompt = storable(_secret_remover(workdir)(prompt))
        store = TeamStore(state_folder(workdir) / TEAM_FILE, clock or Clock())
        try:
            with store.writing():
                if store.find(COORDINATOR):
                    raise ConfigError(
                        f"There is already a team in {workdir.absolute()}.",
                        hint="Use that one.",
                        cli_hint="Talk to it with `amp team run`.",
                    )
                add_channel(store, "agent", COORDINATOR, "Coordinator")
                store.set_up(COORDINATOR, AgentSetup(prompt, runtime))
                store.set("parallel", parallel)
        finally:
            store.close()
        return cls(workdir, clock)

    @classmethod
    def here(cls, notify: Callable[[str], None]) -> Self:
        """Open the current folder's team or, in a turn's process, that turn's team.

        `notify` is told if opening it will take a while.
        """
        return cls(Path(os.environ.get(WORKDIR_VARIABLE, "")), notify=notify)

    def close(self) -> None:
        """Let go of the team's file."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def attach(self, name: str, data: bytes) -> Attachment:
        """Keep a file, less its secrets, for a message that is yet to be posted."""
        from amp_cli.team import files
        from amp_cli.workdir.identity import read_workdir

        return files.keep(self.store.files, name, data, read_workdir(self.workdir).secrets)

    def say(
        self,
        name: str,
        text: str,
        *,
        person: Person = THE_OWNER,
        attachments: Sequence[Attachment] = (),
        replied_to: str | None = None,
        outside_id: str | None = None,
    ) -> int:
        """Post a human's message to an agent or group, and return the chain that it starts.

        A message with an `outside_id` that was seen before changes nothing.
        """
        store, text = self.store, _secret_remover(self.workdir)(text)
        with store.writing():
            if outside_id and (seen := store.before(None, 1, outside_id=outside_id)):
                return seen[0].chain or 0
            channel = rules.active(name, store.find(name))
            rules.check_message(text, attachments)
            chain, author = store.start_chain(person), Author.of(person)
            message = store.post(
                channel.id, author, text, chain, attachments=attachments, outside_id=outside_id
            )
            if channel.host is None:
                store.queue(chain, channel, "human", message)
            else:
                members = turns.members(store, channel)
                for agent in mentions.first_speakers(text, members, channel.host, replied_to):
                    store.queue(chain, channel, "group", message, agent=agent)
            return chain

    def tools(self, caller: ToolCaller = IN_PERSON) -> list[ToolSpec]:
        """Return the tools that this caller is offered."""
        with self.store.reading():
            call = self._identify(caller)
        offered = (tool for tool in TOOLS.values() if tool.refusal(call) is None)
        return [tool.spec(tool.hidden_from(call)) for tool in offered]

    def call(
        self, name: str, arguments: Mapping[str, Any], caller: ToolCaller = IN_PERSON
    ) -> CallOutcome:
        """Call a tool. If it refuses, nothing has changed."""
        kind = TeamTool.among(TOOLS, name)
        if kind.goes_out:
            _refuse_secrets(self.workdir, str(arguments.get("text")))
        elif kind.changes:
            clean = _secret_remover(self.workdir)
            arguments = {
                k: v if k in _SETTINGS else _cleaned(v, clean) for k, v in arguments.items()
            }
        with self.store.writing() if kind.changes else self.store.reading():
            call = self._identify(caller)
            if why := kind.refusal(call):
                raise TeamRefused(
                    f"{name} cannot be used here: {why}.", hint="Say so in your reply."
                )
            tool = kind.parse(arguments, kind.hidden_from(call))
            if kind.changes:
                result = effects.run_once(tool, call, call.job) if call.job else tool.run(call)
                return CallOutcome(result, call.started)
        return CallOutcome(tool.run(call))  # outside the transaction, as it may wait for a surface

    def _identify(self, caller: ToolCaller) -> TeamCall:
        store, name, person, job = self.store, caller.as_agent, caller.person, None
        if caller.token is not None:
            job = next(iter(store.jobs(token=storable(caller.token))), None)
            if job is None:
                raise TeamRefused("Your turn has ended.", hint="Call tools only during your turn.")
            if name not in (None, job.agent):
                raise TeamRefused(
                    f"You are '{job.agent}', and cannot act as {rules.quoted(name or '')}.",
                    cli_hint="Leave out --as.",
                )
            name, person = job.agent, store.person(job)
        agent = None if name is None else rules.active(name, store.find(name), "agent")
        return TeamCall(store, self.workdir, person, agent, job)

    def process_caller(self, as_agent: str | None = None) -> ToolCaller:
        """Say who this process is. One that a turn started is never the owner."""
        if (token := os.environ.get(TURN_VARIABLE)) is not None:
            return ToolCaller(as_agent=as_agent, token=token)
        with self.store.reading():
            busy = self.store.runners(running=True)
        if any(
            runner and liveness.started_this_process(self.store.path, runner) for runner in busy
        ):
            raise TeamRefused(
                "This command comes from an agent's turn, so it cannot act as the owner.",
                hint=f"Use the team tools you were given, or keep {TURN_VARIABLE} set.",
            )
        return ToolCaller(as_agent=as_agent)

    def require_owner(self) -> None:
        """Refuse to go on in a process that belongs to an agent's turn."""
        if self.process_caller().token is not None:
            raise TeamRefused(
                "Only the owner can do this, and this command comes from an agent's turn.",
                hint="To reach another agent, use the tool message_agent.",
            )

    def layout(self) -> Layout:
        """Return the categories, the agents and groups, and the open threads."""
        store = self.store
        with store.reading():
            return Layout(
                store.categories(), store.named(), store.open_threads(), store.setting("arranged")
            )

    def meant(self, typed: str) -> str:
        """Return the name that a person means. They see display names, so they may type one."""
        with self.store.reading():
            return mentions.meant(typed, self.store.named())

    def channel(self, id: int) -> TeamChannel:
        """Return the channel or thread that a message is in."""
        with self.store.reading():
            return self.store.channel(id)

    def feed(self, after: int, limit: int = 500) -> list[TeamMessage]:
        """Return the team's messages with an id above `after`, in order."""
        with self.store.reading():
            return self.store.after(after, limit)

    def cursor(self) -> int:
        """Return the id of the newest message, or 0."""
        return max((newest.id for newest in self.recent(1)), default=0)

    def composing(self) -> list[Composing]:
        """Return the turns that are running, in any process."""
        store = self.store
        with store.reading():
            return [
                Composing(store.agent(job.agent), store.channel(job.channel))
                for job in store.running()
            ]

    def unfinished(self) -> int:
        """Count the turns that are queued or running."""
        with self.store.reading():
            return len(self.store.jobs())

    def recent(self, limit: int) -> list[TeamMessage]:
        """Return the team's newest messages, oldest first."""
        with self.store.reading():
            return self.store.before(None, limit)[::-1]

    def post_command(self, name: str, text: str, person: Person, outside_id: str) -> bool:
        """Record a command that was typed on a surface. Says whether it is new."""
        text = _secret_remover(self.workdir)(text)
        with self.store.writing():
            if self.store.before(None, 1, outside_id=outside_id):
                return False
            channel = rules.active(name, self.store.find(name))
            self.store.post(channel.id, Author.of(person), text, None, outside_id=outside_id)
            return True

    def post_notice(self, name: str, text: str) -> None:
        """Say something as amp in a channel. It starts no turn."""
        text = _secret_remover(self.workdir)(text)
        with self.store.writing():
            self.store.post(rules.active(name, self.store.find(name)).id, NOTICE, text, None)

    def error(self, chain: int) -> str | None:
        """Say why a turn of this chain gave no answer, unless an agent was told and carried on."""
        with self.store.reading():
            return self.store.chain(chain).error

    def link(self, channel: int, outside_id: str | None) -> None:
        """Record a channel's or thread's id on the surface. Tools show that id from now on."""
        with self.store.writing():
            self.store.save(replace(self.store.channel(channel), outside_id=outside_id))

    def recall(self, key: str) -> Any:
        """Return what a surface stored with `remember`, or None."""
        with self.store.reading():
            return self.store.setting(f"surface:{key}")

    def remember(self, key: str, value: object) -> None:
        """Keep a JSON value for a surface, such as how far it has mirrored the feed."""
        with self.store.writing():
            self.store.set(f"surface:{key}", value)


def _secret_remover(workdir: Path) -> Callable[[str], str]:
    """Secrets are kept out of the team's file, since any agent can read any channel."""
    from amp_cli.secrets import remove_secrets
    from amp_cli.workdir.identity import read_workdir

    return partial(remove_secrets, secrets=[*read_workdir(workdir).secrets.values()])


def _cleaned(value: object, clean: Callable[[str], str]) -> object:
    if isinstance(value, list):
        return [clean(one) if isinstance(one, str) else one for one in value]
    return clean(value) if isinstance(value, str) else value


def _refuse_secrets(workdir: Path, text: str) -> None:
    from amp_cli.secrets import find_secret
    from amp_cli.workdir.identity import read_workdir

    if found := find_secret(text, read_workdir(workdir).secrets):
        raise TeamRefused(f"Not sent: the text holds {found}.", hint="Ask without it.")
