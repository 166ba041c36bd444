"""What a runtime is given and what it gives back. Chats and teams both speak in these terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, Literal, Protocol

from amp_cli.protocol.transcript import Message
from amp_cli.tools import ToolSpec

ToolMode = Literal["none", "read", "full"]

DEFAULT_TIMEOUT_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class RuntimeSpec:
    """The user's choice of runtime. Plain values, so it can be saved with a chat or an agent."""

    name: str  # claude, codex, gemini, opencode, openai, human or exec
    command: str | None = None  # for exec
    model: str | None = None
    tools: ToolMode = "none"
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS


@dataclass(frozen=True, kw_only=True)
class Toolbox:
    """amp's own tools for one turn, in the form that each kind of runtime needs."""

    tools: Sequence[ToolSpec]
    call: Callable[[str, Mapping[str, Any]], Mapping[str, Any]]  # openai; may raise AmpError
    mcp_command: Sequence[str]  # agent CLIs: a stdio MCP server of the same tools, run anywhere
    env: Mapping[str, str] = field(default_factory=dict)  # for that server, and for exec


@dataclass(frozen=True, kw_only=True)
class Turn:
    """Everything that one reply is composed from.

    `instructions`, `context` and `notes` come from the owner or from amp. So do a creator's
    `prompt` and the messages whose author is `owner`. All other text is someone else's.
    """

    prompt: str
    role: Literal["creator", "joiner", "agent"]  # "agent" is a team member, or a skill run
    me: str
    peer: str | None = None
    max_turns: int | None = None
    messages: Sequence[Message] = ()
    notes: Sequence[str] = ()
    instructions: str = ""  # who the agent is, and the rules of this setting
    context: Mapping[str, str] = field(default_factory=dict)  # shared files: name to text
    owner: str | None = None  # the author name that the owner speaks under, in a team
    toolbox: Toolbox | None = None


@dataclass(frozen=True)
class Reply:
    """A composed message. `done` asks to close the chat after posting `body`, if there is one."""

    body: str
    done: bool = False


@dataclass(frozen=True, kw_only=True)
class Host:
    """Where a runtime runs."""

    workdir: Path
    # Never in a runtime's environment, arguments or prompt. Read afresh at each turn.
    secrets: Sequence[str] = field(default=(), repr=False)
    stop: Event = field(default_factory=Event)  # once set, `reply` raises Interrupted
    ask: Callable[[], str] | None = None  # reads one message from the person, for `human`
    # The workdir's .env laid over the environment.
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)


class Runtime(Protocol):
    """Composes one reply, or raises RuntimeFailed. It keeps nothing between turns."""

    def reply(self, turn: Turn) -> Reply: ...
