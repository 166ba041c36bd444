"""Finding the reply in an A2A agent's answer, where a task repeats all that it has said before."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from a2a.types import Message, Part, Role, Task, TaskState

from amp_cli.a2a.parts import CLOSE_REASON, to_content
from amp_cli.a2a.proxy import Content

_WAITS = TaskState.TASK_STATE_INPUT_REQUIRED
_ENDED_BADLY = {
    TaskState.TASK_STATE_FAILED: "the agent's task failed",
    TaskState.TASK_STATE_REJECTED: "the agent rejected the task",
    TaskState.TASK_STATE_CANCELED: "the agent's task was canceled",
    TaskState.TASK_STATE_AUTH_REQUIRED: "the agent wants credentials that amp cannot give",
}


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The end of the agent's turn."""

    content: Content
    close_reason: str | None = None
    task_waits: bool = False  # our next message goes to this task, and not to a new one
    heard: tuple[str, ...] = ()  # marks of all that the task has said


def outcome(answer: Task | Message, message_id: str, heard: Iterable[str]) -> Outcome | None:
    """Return the reply to our message, or None while the agent is at work on it."""
    if isinstance(answer, Message):
        return Outcome(content=to_content(answer.parts))
    status, old, marks = answer.status, set(heard), []

    def is_new(*identity: object) -> bool:
        marks.append(hashlib.sha256(repr(identity).encode()).hexdigest()[:16])
        return marks[-1] not in old

    said = Content()
    if status.message.role != Role.ROLE_USER and is_new(
        status.message.message_id, *map(_digest, status.message.parts)
    ):
        said = to_content(status.message.parts)
    if failure := _ENDED_BADLY.get(status.state):
        reason = f"{failure}: {said.text}" if said.text else failure
        return Outcome(content=Content(), close_reason=reason)
    if status.state not in (_WAITS, TaskState.TASK_STATE_COMPLETED):
        return None
    if CLOSE_REASON in answer.metadata:  # another amp, whose artifact only repeats the chat
        return Outcome(content=said, close_reason=str(answer.metadata[CLOSE_REASON]))
    made = [
        # A streamed text comes as many parts, cut anywhere.
        to_content(
            (p for n, p in enumerate(one.parts) if is_new(one.artifact_id, n, _digest(p))), ""
        )
        for one in answer.artifacts
    ]
    content = _joined([*made, said])
    # Until its agent acts, a task still shows the status that we have just answered.
    has_moved = is_new(status.state, status.timestamp.ToNanoseconds()) or bool(
        said if status.HasField("timestamp") else content
    )
    if not has_moved:
        return None
    ids = [one.message_id for one in answer.history]
    if not content and message_id in ids:
        later = answer.history[ids.index(message_id) + 1 :]
        content = _joined([to_content(one.parts) for one in later if one.role == Role.ROLE_AGENT])
    return Outcome(content=content, task_waits=status.state == _WAITS, heard=tuple(marks))


def _digest(part: Part) -> bytes:
    return hashlib.sha256(part.SerializeToString(deterministic=True)).digest()


def _joined(contents: list[Content]) -> Content:
    """Agents often say the same in a status and in an artifact."""
    texts = dict.fromkeys(one.text for one in contents if one.text.strip())
    files = dict.fromkeys(file for one in contents for file in one.files)
    return Content("\n\n".join(texts), tuple(files))
