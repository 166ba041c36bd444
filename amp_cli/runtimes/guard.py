"""What stands around every runtime: no secret goes in, and no empty output comes out."""

from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from amp_cli.errors import Interrupted, RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes.base import Function, Host, Reply, Runtime, Turn
from amp_cli.secrets import redact

DONE = "[[done]]"


@dataclass
class Guarded(Runtime):
    """The runtime that callers get."""

    runtime: Runtime
    host: Host
    name: str
    # The last transcript and its cleaned copy, so that a long chat is not searched anew each turn.
    _known: tuple[list[Message], list[Message]] = field(default=([], []), repr=False)

    def reply(self, turn: Turn) -> Reply:
        check_stop(self.host)
        output = self.runtime.reply(self._without_secrets(turn))
        text = (output.body.rstrip() or DONE) if output.done else output.body
        reply = parse_reply(text, redact(self.name, self.host.secrets))
        return replace(output, body=reply.body, done=output.done or reply.done)

    def prepare(self, turn: Turn) -> None:
        if not isinstance(self.runtime, Function):
            self.runtime.prepare(self._without_secrets(turn))

    def close(self) -> None:
        self.runtime.close()

    def _cleaned(self, message: Message) -> Message:
        secrets, author, body = self.host.secrets, message.author, message.body
        if not any(secret in body or secret in author for secret in secrets):
            return message  # nearly all of them, and a copy costs more than the search
        return structs.replace(message, author=redact(author, secrets), body=redact(body, secrets))

    def _without_secrets(self, turn: Turn) -> Turn:
        clean = partial(redact, secrets=self.host.secrets)
        messages, (seen, cleaned) = list(turn.messages), self._known
        if messages[: len(seen)] != seen:
            cleaned = []
        cleaned = [*cleaned, *map(self._cleaned, messages[len(cleaned) :])]
        self._known = messages, cleaned
        return replace(
            turn,
            prompt=clean(turn.prompt),
            me=clean(turn.me),
            peer=turn.peer and clean(turn.peer),
            messages=list(cleaned),
            earlier=tuple(map(self._cleaned, turn.earlier)),
            images=[replace(image, name=clean(image.name)) for image in turn.images],
            notes=[clean(note) for note in turn.notes],
            instructions=clean(turn.instructions),
            context={clean(name): clean(text) for name, text in turn.context.items()},
        )


def parse_reply(output: str, name: str) -> Reply:
    """Read a runtime's output. Only blank space around it and a last `[[done]]` line are cut."""
    text = output.removeprefix("\ufeff").rstrip()
    rest, _, last = text.rpartition("\n")
    done = last.strip() == DONE
    body = rest.rstrip() if done else text
    if not body and not done:
        raise RuntimeFailed(
            f"{name} gave an empty reply, so nothing was sent.",
            hint=f"It must print a message, or {DONE} to finish.",
        )
    blank = body[: len(body) - len(body.lstrip())]
    return Reply(body[blank.rfind("\n") + 1 :], done)


def check_stop(host: Host) -> None:
    """Raise Interrupted if the host has asked to stop."""
    if host.stop.is_set():
        raise Interrupted("Stopped before the reply was ready.")
