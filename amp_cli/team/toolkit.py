"""What the team's tools share: the setting of a call, and who is offered what."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta

from amp_cli.protocol.transcript import Attachment
from amp_cli.runtimes.prompt import MAX_TRANSCRIPT_MESSAGES
from amp_cli.team import rules
from amp_cli.team.model import COORDINATOR, Author, Job, Person, TeamChannel, TeamRefused, Tier
from amp_cli.team.store import TeamStore
from amp_cli.tools import Tool

Text = Annotated[str, Meta(min_length=1, max_length=rules.MAX_PROMPT_CHARS)]


@dataclass
class TeamCall:
    """The setting of one tool call."""

    store: TeamStore
    workdir: Path
    person: Person  # on whose behalf
    agent: TeamChannel | None = None  # None when the person calls it themselves
    job: Job | None = None
    started: int | None = None  # the chain that this call began, if it caused work outside a turn
    sent: int | None = None  # the request that this call sent

    @property
    def author(self) -> Author:
        """Whose name the call's messages appear under."""
        return Author.of(self.agent or self.person)

    @property
    def in_group(self) -> bool:
        """Whether the call comes from a turn in a group."""
        return self.job is not None and self.job.cause == "group"

    @property
    def restricted(self) -> bool:
        """Whether a contact's words led to this call."""
        return self.job is not None and self.job.restricted

    def own_agent(self, named: str | None, what: str) -> TeamChannel:
        """Return whose notes or schedules a call is about. An agent changes only its own."""
        name = named or (self.agent.name if self.agent else COORDINATOR)
        agent = rules.active(name, self.store.find(name), "agent")
        if self.agent and self.agent.name != name:
            raise TeamRefused(
                f"You can change only your own {what}, not those of '{name}'.",
                hint="Ask that agent with message_agent.",
            )
        return agent

    def files(self, names: Sequence[str] | None) -> list[Attachment]:
        """Return the files with these names in the calling agent's conversation."""
        if not (names and self.agent):
            return []
        now = [self.store.message(self.job.message)] if self.job else []
        seen = [*now, *self.store.heard(self.agent.name, MAX_TRANSCRIPT_MESSAGES)]
        return rules.named_files(names, [file for message in seen for file in message.files])

    def chain(self) -> int:
        """Return the chain that new work joins: the turn's, or else a new one."""
        if self.job:
            return self.job.chain
        self.started = self.started or self.store.start_chain(self.person)
        return self.started


class TeamTool(Tool[TeamCall]):
    """A team's tool. If it `changes`, it runs in one transaction, which a refusal rolls back."""

    error: ClassVar = TeamRefused
    tier: ClassVar[Tier] = Tier.OWNER
    changes: ClassVar[bool] = True
    for_agents: ClassVar[bool] = True
    goes_out: ClassVar[bool] = False  # its text leaves the machine, so a secret refuses the call
    # The argument that tells whether a restarted turn is repeating a call in other words.
    subject: ClassVar[str | None] = None
    owner_fields: ClassVar[tuple[str, ...]] = ()  # arguments that agents are not offered

    @classmethod
    def refusal(cls, call: TeamCall) -> str | None:
        """Say why this caller is not offered the tool, if it is not."""
        if call.agent and not cls.for_agents:
            return "only people may use it"
        if call.person.tier < cls.tier:
            return f"it needs the {cls.tier.name.lower()} tier, and {call.person.name} is below it"
        return None

    @classmethod
    def hidden_from(cls, call: TeamCall) -> tuple[str, ...]:
        """Return the arguments that this caller may not give."""
        return cls.owner_fields if call.agent or call.person.tier < Tier.OWNER else ()
