"""What a runtime is given and what it gives back. Chats and teams both speak in these terms."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Literal

from amp_cli.errors import RuntimeFailed
from amp_cli.protocol.transcript import Attachment, Message
from amp_cli.protocol.usage import Usage
from amp_cli.tools import Toolbox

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


@dataclass(frozen=True)
class Image:
    """A picture that came with message `seq`: a PNG, JPEG, GIF or WebP file."""

    seq: int
    name: str
    media_type: str
    path: Path

    def base64(self) -> str:
        """Return the file's content."""
        return b64encode(self.path.read_bytes()).decode()

    def url(self) -> str:
        """Return the file's content as a data URL."""
        return f"data:{self.media_type};base64,{self.base64()}"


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
    earlier: Sequence[Message] = ()  # of the chats that this one carries on from
    notes: Sequence[str] = ()
    instructions: str = ""  # who the agent is, and the rules of this setting
    context: Mapping[str, str] = field(default_factory=dict)  # shared files: name to text
    owner: str | None = None  # the author name that the owner speaks under, in a team
    toolbox: Toolbox | None = None  # offered to a model in every tool mode
    images: Sequence[Image] = ()
    status: str = ""  # amp's words on this turn alone; in `instructions` they spoil the cache
    proposal_seq: int | None = None  # the message with the current proposal, which is always shown


@dataclass(frozen=True)
class Reply:
    """A composed message. `done` asks to close the chat after posting `body`, if there is one."""

    body: str
    done: bool = False
    usage: Usage = field(default=Usage(), compare=False, repr=False)
    attachments: tuple[Attachment, ...] = ()  # what its markers named, as a reviewer is shown it


@dataclass(frozen=True, kw_only=True)
class Host:
    """Where a runtime runs."""

    workdir: Path
    # Never in a runtime's environment, arguments or prompt. Read afresh at each turn.
    secrets: Sequence[str] = field(default=(), repr=False)
    stop: Event = field(default_factory=Event)  # once set, `reply` raises Interrupted
    ask: Callable[[], str] | None = None  # reads one message from the person, for `human`
    on_text: Callable[[str], None] | None = None  # is shown the reply so far, as it grows
    readable: Sequence[Path] = ()  # folders that `read` shows beside the workdir
    # The workdir's .env laid over the environment.
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)


class Runtime:
    """A session: opened by `load`, asked for replies one at a time, and closed.

    Each reply is composed from its `Turn` alone. What is kept in between only saves time.
    """

    def reply(self, turn: Turn) -> Reply:
        """Compose one reply, or raise RuntimeFailed."""
        raise NotImplementedError

    def prepare(self, turn: Turn) -> None:
        """Get ready, in the background, for a turn that is `turn` with more messages."""

    def close(self) -> None:
        """Let go of any process. The session can still be used, and starts another."""


@dataclass
class Function(Runtime):
    """A runtime that is one call, with no model's cache to care for."""

    compose: Callable[[Turn], str | Reply]

    def reply(self, turn: Turn) -> Reply:
        instructions = "\n\n".join(filter(None, (turn.instructions, turn.status)))
        output = self.compose(replace(turn, instructions=instructions, status=""))
        if not isinstance(output, str | Reply):
            raise RuntimeFailed(
                f"The function returned {type(output).__name__}.", hint="Return a str or a Reply."
            )
        return Reply(output) if isinstance(output, str) else output
