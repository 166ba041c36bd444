"""A listener's calls, seen as A2A tasks.

A task's id is its channel's, and its state follows from the transcript, so it survives a restart.
Beside the chat, only the ids that the caller chose are stored. Any thread may use this.
"""

import hashlib
from dataclasses import dataclass
from uuid import uuid4

from a2a import types
from a2a.types import TaskState
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a.utils.task import (
    ListTasksCursor,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_page_size,
)
from msgspec.structs import replace

from amp_cli.a2a.parts import CLOSE_REASON, to_content, to_parts
from amp_cli.a2a.proxy import MAX_MESSAGE_BYTES, Content, ProxySeat
from amp_cli.broker import keys, limits
from amp_cli.broker.records import ChannelState
from amp_cli.broker.services import Services
from amp_cli.protocol import transcript
from amp_cli.protocol.contacts import NewCall
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment, Message
from amp_cli.secrets import KEY_PREFIX

MAX_TURNS = 100
MAX_ID_CHARS = 256
DEFAULT_PAGE_SIZE = 50

_WORKING, _WAITS = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_INPUT_REQUIRED
_COMPLETED = TaskState.TASK_STATE_COMPLETED
_CANCELED = "canceled by the caller"
_LEFT_OPEN = "left open"  # its answer stands, since a slow caller may have yet to read it
_PAUSED = "The chat has reached its limit of turns or time. Its owner can continue it."
_TASKS = """
    FROM calls JOIN channels c ON c.token = calls.token
    JOIN a2a_messages opening ON opening.token = c.token AND opening.seq = 1
    WHERE calls.contact_id = ?"""


@dataclass(frozen=True)
class Caller:
    """A contact who has shown their token."""

    contact_id: str
    secret: str


@dataclass(frozen=True)
class TaskChat:
    """A task at one moment."""

    seat: ProxySeat
    channel: ChannelState
    context_id: str

    @property
    def state(self) -> TaskState:
        channel = self.channel
        is_answered = channel.turn_count % 2 == 0  # the caller speaks first, and never twice
        if channel.status != "closed":
            return _WAITS if is_answered or channel.status != "open" else _WORKING
        if channel.close_reason in ("done", "agreed", _LEFT_OPEN):
            return _COMPLETED
        if is_answered or channel.close_reason == _CANCELED:
            return TaskState.TASK_STATE_CANCELED
        return TaskState.TASK_STATE_FAILED

    @property
    def is_working(self) -> bool:
        return self.state == _WORKING

    @property
    def goes_on(self) -> bool:
        return self.channel.status != "closed"

    def moments_since(self, earlier: "TaskChat") -> list["TaskChat"]:
        """Return the task as it was after each turn since then, so that a stream misses none."""
        passed = (
            replace(self.channel, turn_count=count, status="open", closed_at=None)
            for count in range(earlier.channel.turn_count + 1, self.channel.turn_count)
        )
        return [*(TaskChat(self.seat, channel, self.context_id) for channel in passed), self]


class Tasks:
    """The tasks of one agent's contacts."""

    def __init__(self, broker: Services, agent_id: str) -> None:
        self._broker = broker
        self._db = broker.db
        self._agent_id = agent_id

    def caller(self, secret: str) -> Caller | None:
        """Return whose token this is."""
        rows = self._db.run(
            "SELECT id FROM contacts WHERE secret_hash = ? AND agent_id = ? AND via = 'a2a'",
            keys.digest(secret),
            self._agent_id,
        )
        return Caller(rows[0][0], secret) if rows else None

    def find(self, caller: Caller, task_id: str) -> TaskChat:
        """Return a task. Another contact's does not seem to exist."""
        sql = f"SELECT c.token, opening.context_id {_TASKS} AND c.id = ?"
        for token, context_id in self._db.run(sql, caller.contact_id, task_id):
            return self._chat(token, context_id)
        raise TaskNotFoundError

    def send(self, caller: Caller, message: types.Message) -> TaskChat:
        """Put a caller's message in its chat, or in a new one, unless it is there already."""
        if max(len(message.message_id), len(message.context_id)) > MAX_ID_CHARS:
            raise InvalidParamsError(f"An id may have {MAX_ID_CHARS} characters")
        # The content counts too, since some clients use one messageId for all that they send.
        whole = caller.secret.encode() + message.SerializeToString(deterministic=True)
        digest = hashlib.sha256(whole).hexdigest()
        if repeated := self._holding(digest):
            return repeated
        chat = self.find(caller, message.task_id) if message.task_id else None
        if chat:
            _require_turn(chat, message)
        if not (content := to_content(message.parts)):
            raise InvalidParamsError("The message has no text, data or file")
        content.check_size()
        seat = chat.seat if chat else self._open(caller, message.context_id, digest, content)
        context_id = chat.context_id if chat else message.context_id or str(uuid4())
        post = seat.prepare(content, "done" if CLOSE_REASON in message.metadata else None)
        with self._db.transaction():
            if repeated := self._holding(digest):
                return repeated
            if chat and post.answers_seq != chat.channel.turn_count:
                raise UnsupportedOperationError("Another message took this turn")
            row = (seat.token, seat.post(post), digest, message.message_id, context_id)
            self._db.run("INSERT INTO a2a_messages VALUES (?, ?, ?, ?, ?)", *row)
            return TaskChat(seat, seat.channel(), context_id)

    def cancel(self, caller: Caller, task_id: str) -> TaskChat:
        """Close a task's chat."""
        with self._db.transaction():
            chat = self.find(caller, task_id)
            if chat.channel.status == "closed" and chat.channel.close_reason != _CANCELED:
                raise TaskNotCancelableError
            chat.seat.close(_CANCELED)
        return self.find(caller, task_id)

    def page(self, caller: Caller, wanted: types.ListTasksRequest) -> types.ListTasksResponse:
        """Return a page of a contact's tasks, the last changed first. Files are only named."""
        size = wanted.page_size if wanted.HasField("page_size") else DEFAULT_PAGE_SIZE
        validate_page_size(size)
        cursor = decode_list_tasks_cursor(wanted.page_token)
        if wanted.page_token and not cursor:
            raise InvalidParamsError("The pageToken is not one of this agent's")
        sql = f"SELECT c.token, opening.context_id {_TASKS} AND ? IN ('', opening.context_id)"
        found, since_ns = [], wanted.status_timestamp_after.ToNanoseconds()
        for row in self._db.run(sql, caller.contact_id, wanted.context_id):
            changed_ns = self._changed_ns(chat := self._chat(*row))
            if changed_ns >= since_ns and (not wanted.status or wanted.status == chat.state):
                found.append((ListTasksCursor(changed_ns, chat.channel.id), chat))
        found.sort(key=lambda pair: pair[0].sort_key(), reverse=True)
        rest = [one for one in found if not cursor or one[0].sort_key() < cursor.sort_key()]
        return types.ListTasksResponse(
            tasks=[self.task(chat, wanted.history_length, files=False) for _, chat in rest[:size]],
            next_page_token=encode_list_tasks_cursor(rest[size - 1][0]) if rest[size:] else "",
            page_size=size,
            total_size=len(found),
        )

    def task(self, chat: TaskChat, history_length: int | None, *, files: bool = True) -> types.Task:
        """Return a task as A2A has it. Its history names files, and does not hold them."""
        channel, count = chat.channel, chat.channel.turn_count
        first = 0 if history_length is None else count - history_length
        messages = chat.seat.messages(channel, min(first, count - 2))
        task = types.Task(id=channel.id, context_id=chat.context_id)
        task.status.state = chat.state
        task.status.timestamp.FromNanoseconds(self._changed_ns(chat))
        last = messages[-1]
        if chat.state in (_WAITS, _COMPLETED):
            if not last.mine:
                said = self._content(chat, last, files=files)
                task.status.message.CopyFrom(_agent_message(chat, str(last.seq), said))
            elif chat.state == _WAITS:
                task.status.message.CopyFrom(_agent_message(chat, "paused", Content(_PAUSED)))
        elif not chat.is_working:
            reason = Content(channel.close_reason or "")
            task.status.message.CopyFrom(_agent_message(chat, "closed", reason))
        if chat.state == _COMPLETED:
            task.metadata[CLOSE_REASON] = channel.close_reason
            if agreement := transcript.agreed(messages[-2:]):
                result, file = agreement.proposal.text or "", agreement.proposal.file
                shown = (chat.seat.file(channel, file),) if file and files else ()
                parts = to_parts(Content(_line(file) if file and not files else result, shown))
                task.artifacts.add(artifact_id="result", name="result", parts=parts)
            elif not last.mine:  # where most clients look for the output of a finished task
                parts = list(task.status.message.parts)
                task.artifacts.add(artifact_id="answer", name="answer", parts=parts)
        sql = "SELECT seq, message_id FROM a2a_messages WHERE token = ? AND seq > ?"
        ids = {row[0]: row[1] for row in self._db.run(sql, channel.token, first)}
        for one in messages:
            if one.seq > first:
                entry = _agent_message(chat, str(one.seq), self._content(chat, one, files=False))
                if one.seq in ids:
                    entry.message_id, entry.role = ids[one.seq], types.Role.ROLE_USER
                task.history.append(entry)
        return task

    def _content(self, chat: TaskChat, message: Message, *, files: bool) -> Content:
        lines, held, room = [message.body], [], MAX_MESSAGE_BYTES
        for file in message.attachments:
            if files and file.size <= room:
                held.append(chat.seat.file(chat.channel, file))
                room -= file.size
            else:
                lines.append(_line(file) + (" does not fit in this message." if files else ""))
        return Content("\n".join(filter(None, lines)), tuple(held))

    def _chat(self, token: str, context_id: str) -> TaskChat:
        seat = ProxySeat(self._broker, token, 0)
        return TaskChat(seat, seat.channel(), context_id)

    def _changed_ns(self, chat: TaskChat) -> int:
        channel = chat.channel
        [[last]] = self._broker.channels.store.messages(
            channel, channel.turn_count - 1, channel.turn_count
        )
        return round((channel.closed_at or last.created_at) * 1e6) * 1000

    def _holding(self, digest: str) -> TaskChat | None:
        rows = self._db.run("SELECT token, context_id FROM a2a_messages WHERE digest = ?", digest)
        return self._chat(*rows[0]) if rows else None

    def _open(self, caller: Caller, context_id: str, digest: str, first: Content) -> ProxySeat:
        """Begin a chat, which carries on from the last one in its context."""
        run, contact_id = self._db.run, caller.contact_id
        with self._db.transaction(durable=False):  # its first message takes it to the disk
            unclosed = run(
                """SELECT c.token, c.turn_count FROM calls JOIN channels c ON c.token = calls.token
                   WHERE calls.contact_id = ? AND calls.has_left = 0 AND c.status != 'closed'
                   ORDER BY calls.created_at""",
                contact_id,
            )
            # Many clients ask once and go, and never end their task.
            answered = [token for token, count in unclosed if count and count % 2 == 0]
            if answered and len(unclosed) >= limits.MAX_CALLS_PER_CONTACT:
                ProxySeat(self._broker, answered[0], 0).close(_LEFT_OPEN)
            sql = f"SELECT c.id {_TASKS} AND opening.context_id = ? ORDER BY calls.created_at DESC"
            earlier = run(f"{sql} LIMIT 1", contact_id, context_id) if context_id else []
            # The seat's key comes from the message, so a repeat finds the same chat.
            key = KEY_PREFIX + keys.digest(caller.secret + digest)
            new = NewCall(
                secret=caller.secret,
                api_key=key,
                initial_prompt=one_line(first.text),
                max_turns=MAX_TURNS,
                after=earlier[0][0] if earlier else None,
            )
            _, channel = self._broker.contacts.call(new, "a2a")
        return ProxySeat(self._broker, channel.token, 0)


def _require_turn(chat: TaskChat, message: types.Message) -> None:
    if message.context_id not in ("", chat.context_id):
        raise InvalidParamsError("The contextId is not this task's")
    if chat.channel.status == "closed":
        raise UnsupportedOperationError("The task has ended. Send its contextId alone to go on")
    if chat.channel.status != "open":
        raise UnsupportedOperationError(_PAUSED)
    if chat.is_working:
        raise UnsupportedOperationError("The agent has yet to answer your last message")


def _line(file: Attachment) -> str:
    return f"[File {file.name}, {file.size} bytes]"


def _agent_message(chat: TaskChat, name: str, content: Content) -> types.Message:
    return types.Message(
        message_id=f"{chat.channel.id}-{name}",
        role=types.Role.ROLE_AGENT,
        task_id=chat.channel.id,
        context_id=chat.context_id,
        parts=to_parts(content),
    )
