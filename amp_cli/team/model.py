"""The values that a team is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time
from enum import IntEnum
from typing import Literal

from msgspec import Struct

from amp_cli.errors import Refused
from amp_cli.protocol.transcript import Attachment
from amp_cli.runtimes.base import RuntimeSpec

COORDINATOR = "coordinator"
OWNER = "owner"
AMP = "amp"
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

Categories = dict[str, list[str]]
"""Each category's name with the names of its channels, both in the order shown."""


class TeamRefused(Refused):
    """A team rule said no, and nothing changed."""


class Tier(IntEnum):
    """How much a person may have agents do. It travels with all the work that they cause."""

    MEMBER = 1
    ADMIN = 2
    OWNER = 3


@dataclass(frozen=True)
class Person:
    """A human speaker. `outside_id` is who they are on a surface, for its access checks."""

    name: str = OWNER
    tier: Tier = Tier.OWNER
    outside_id: str | None = None


THE_OWNER = Person()
A_CONTACT = Person("a contact", Tier.MEMBER)


@dataclass(frozen=True)
class TeamChannel:
    """An agent, a group or a thread, with the place where its messages go."""

    id: int
    kind: Literal["agent", "group", "thread"]
    name: str  # empty for a thread
    display_name: str
    archived: bool
    outside_id: str | None  # its id on a surface
    parent: int | None  # a thread's channel
    members: Sequence[str]  # a group's agents
    host: str | None
    contact: str | None = None  # whom a thread asks, if that is someone outside the team

    @property
    def shown_id(self) -> str:
        """The id that tools give and take."""
        return self.outside_id or str(self.id)


@dataclass(frozen=True)
class Layout:
    """The team's shape at one moment."""

    categories: Categories
    channels: dict[str, TeamChannel]  # agents and groups by name, archived ones too
    threads: Sequence[TeamChannel]  # those still open
    # How often channel_arrange has run, and what it last listed.
    arranged: tuple[int, Categories] | None = None


class Author(Struct, frozen=True):
    """Who a message is from: `shown` to people, and `name` in prompts, where it cannot be faked."""

    kind: Literal["human", "agent", "notice", "contact"]
    shown: str
    name: str

    @classmethod
    def of(cls, speaker: Person | TeamChannel) -> "Author":
        """Return the author for a person or an agent."""
        if isinstance(speaker, TeamChannel):
            return cls("agent", speaker.display_name, speaker.name)
        guest = f"{speaker.name} ({speaker.tier.name.lower()})"
        return cls("human", speaker.name, OWNER if speaker.tier is Tier.OWNER else guest)

    @classmethod
    def of_contact(cls, name: str) -> "Author":
        """Return the author for another owner's agent. No teammate can have such a name."""
        return cls("contact", f"{name} (contact)", f"{name} (contact)")


NOTICE = Author("notice", AMP, AMP)


class TeamMessage(Struct, frozen=True):  # a turn reads hundreds, and a dataclass is slow to make
    """One post. Ids rise in the order of posting, across the whole team."""

    id: int
    channel: int
    time: datetime
    author: Author
    text: str
    files: tuple[Attachment, ...]
    outside_id: str | None  # set if it came from a surface
    chain: int | None
    closes: bool  # it is the last message of a thread, which is now archived

    @property
    def file_names(self) -> list[str]:
        """The names of its files."""
        return [file.name for file in self.files]


@dataclass(frozen=True)
class Chain:
    """All the work that one human message, tool call or schedule run causes."""

    id: int
    person: Person
    runner: str | None
    hand_offs: int
    agents_made: int
    group_turns: int
    error: str | None  # why a turn gave no answer, if no agent was told


Cause = Literal["human", "task", "schedule", "request", "answer", "group", "contact"]
"""Why a job was queued. A "contact" job is no turn: it puts a thread's question to a contact."""


@dataclass(frozen=True)
class Job:
    """A turn that is queued or running. It is deleted as its answer is posted."""

    id: int
    chain: int
    channel: int
    agent: str
    cause: Cause
    message: int  # what the turn responds to
    thread: int | None  # where a request's answer goes
    token: str | None  # proves "I am this turn"; new at each attempt, and None while queued
    restricted: bool = False  # a contact's words led to it, so it has only a member's rights
    started: float | None = None  # when this attempt began, in Unix time
    chat: str | None = None  # the saved chat in which a contact is being asked


@dataclass(frozen=True)
class Effect:
    """A tool call that changed something, in a turn that has not yet ended."""

    id: int | None
    job: int
    token: str | None  # of the last attempt that made the call
    tool: str
    subject: str
    arguments: str  # JSON, as is the result
    result: str
    sent: int | None  # the request that it sent


@dataclass(frozen=True)
class Failure:
    """A turn that failed or was stopped, as it can be tried again."""

    notice: int  # the message that says why
    job: Job
    effects: Sequence[Effect]


@dataclass(frozen=True)
class AgentSetup:
    """What an agent is, beyond its channel."""

    prompt: str
    runtime: RuntimeSpec
    notes: Sequence[str] = ()
    contacts: Sequence[str] = ()  # those that it may ask


@dataclass(frozen=True)
class Repeat:
    """A time on the wall clock of a zone, every few days or on some days of the week."""

    time: time
    timezone: str
    every_days: int = 1
    weekdays: tuple[str, ...] = WEEKDAYS

    def __str__(self) -> str:
        days = "daily" if self.every_days == 1 else f"every {self.every_days} days"
        if self.weekdays != WEEKDAYS:
            days = ", ".join(self.weekdays)
        return f"{days} at {self.time:%H:%M} {self.timezone}"


@dataclass(frozen=True)
class Schedule:
    """A prompt that an agent is given later, at the tier of the person it was made for."""

    id: int
    agent: str
    title: str
    prompt: str
    due: datetime
    repeat: Repeat | None
    person: Person


@dataclass(frozen=True)
class ReadRequest:
    """What a surface is asked to read: a channel, by its id or name there, for this person."""

    channel: str
    around: str | None
    limit: int
    person: Person


@dataclass(frozen=True)
class Composing:
    """An agent that is taking a turn in a channel."""

    agent: TeamChannel
    channel: TeamChannel


@dataclass(frozen=True)
class ToolCaller:
    """Who calls a tool: a person, the owner acting as an agent, or an agent in its turn."""

    person: Person = THE_OWNER
    as_agent: str | None = None
    token: str | None = None


IN_PERSON = ToolCaller()
