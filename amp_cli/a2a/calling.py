"""Calling an A2A agent: a client of the built-in broker that also works the other seat.

A post goes to the agent first, and into the chat once the agent has it. A poll looks for the reply.
So no process has to stay running, and the loop and the one-step commands work alike.

A2A agents do not detect repeats. So a post is noted on disk before it goes out, and one that may
have arrived never goes out again: it is looked for in the agent's task.
"""

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from amp_cli.a2a import require_sdk
from amp_cli.a2a.proxy import Content, ProxySeat
from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.broker.records import KeyHolder
from amp_cli.client.api import BrokerClient
from amp_cli.client.http import ANSWER_TIMEOUT_SECONDS, Link
from amp_cli.client.retry import Patience, Trouble
from amp_cli.errors import AmpError, BrokerError, TooLarge
from amp_cli.protocol.text import one_line
from amp_cli.protocol.wire import MAX_BODY_BYTES, Channel, NewChannel, NewMessage, Polled

if TYPE_CHECKING:  # the SDK takes longer to load than `amp status` takes to run
    from amp_cli.a2a.client import Answer, RemoteAgent

SEARCH_SECONDS = (0, 0.5, 2)  # the pauses before each look for a message that may have arrived
SHORTEST_GAP_SECONDS, LONGEST_GAP_SECONDS = 0.005, 2.0  # between looks at a working task

_SILENT = "[The agent waits for more input, and says nothing else.]"
_ON_RESULTS = (
    "We are to agree on a result. To propose one, put it in a fenced block labelled `result`. "
    "To accept the one in my latest message, end your reply with a line that has only [[agree]]."
)


class OutcomeUnknown(BrokerError):
    """A message may or may not have reached an A2A agent."""

    code = "outcome_unknown"
    hint = (
        "The agent might act on a repeat too, so amp sends none in this chat. Waiting or resuming "
        "looks for it again. To go on regardless, send a message with other words."
    )


class Exchange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a chat stands with its agent. It is saved beside the channel."""

    url: str = ""
    context_id: str = ""
    task_id: str = ""  # of a task that has not ended
    heard: tuple[str, ...] = ()  # marks of what that task has said
    post: NewMessage | None = None  # ours, until its reply is in the chat
    has_arrived: bool = False
    bare_reply: bytes = b""  # it cannot be fetched again, so it waits here while the chat is paused


@dataclass(frozen=True, kw_only=True)
class AgentTerms:
    """Whom a chat calls, and how."""

    url: str
    token: str = field(repr=False)
    settings: Mapping[str, str] = field(repr=False)  # for plain HTTP and certificates
    turn_seconds: float
    wants_result: bool


class CallingClient(BrokerClient):
    """Speaks for our seat in a chat with an A2A agent."""

    def __init__(
        self,
        broker: BuiltinBroker,
        agent_id: str,
        key: str,
        terms: AgentTerms,
        patience: Patience | None,
    ) -> None:
        link = Link(
            broker.url,
            headers={"X-API-Key": key},
            settings={},
            transport=broker.transport,
            patience=patience,
        )
        super().__init__(link, agent_id)
        self._broker = broker
        self._db = broker.services.db
        self._terms = terms
        self._agent: RemoteAgent | None = None
        self._sent_at = 0.0

    @property
    def agent(self) -> "RemoteAgent":
        """The connection to the agent, made when first needed."""
        if self._agent is None:
            require_sdk()
            from amp_cli.a2a.client import RemoteAgent

            terms = self._terms
            self._agent = RemoteAgent(terms.url, terms.token, terms.settings, self.link.patience)
        return self._agent

    def disconnect(self) -> None:
        if self._agent:
            self._agent.close()
        super().disconnect()

    def open(self, wanted: NewChannel, name: str | None) -> Channel:
        """Open a channel with the agent in its second seat, once its card has been read."""
        self.link.patience.persist(self.agent.connect)
        token = self.create(wanted).join_token
        with self._db.transaction():
            new = self._broker.new_agent(f"{name or urlsplit(self._terms.url).hostname}@a2a")
            self._broker.services.channels.join(
                KeyHolder(new.agent_id, new.owner, new.address), token, 0
            )
            for (earlier,) in self._db.run("SELECT token FROM channels WHERE id = ?", wanted.after):
                if (exchange := self._load(earlier)).url == self._terms.url:
                    self._save(token, Exchange(context_id=exchange.context_id))
        return self.channel(token)

    def post(self, token: str, message: NewMessage) -> None:
        seat = self._agents_seat(token)
        with suppress(BrokerError):
            self._look(seat)  # an earlier post may turn out to have taken this turn
        channel, before = seat.channel(), self._load(token)
        if channel.status != "open" or channel.turn_count != message.answers_seq:
            return super().post(token, message)  # which says why not
        if before.post and before.post.idempotency_key == message.idempotency_key:
            return self._search(seat, "An earlier try was cut short.")
        agent, parcel = self.agent, seat.unseal(channel, message.body)
        from a2a import types

        from amp_cli.a2a.parts import CLOSE_REASON, to_parts

        files = tuple(seat.file(channel, file) for file in parcel.attachments)
        (content := Content(parcel.text, files)).check_size()
        sent = types.Message(
            message_id=_message_id(message),
            role=types.Role.ROLE_USER,
            context_id=before.context_id,
            task_id=before.task_id,
            parts=to_parts(
                content if channel.turn_count else self._opening(channel.prompt, content)
            ),
            metadata={CLOSE_REASON: message.close_reason} if message.close_reason else None,
        )
        agent.connect()
        self._save(
            token, exchange := replace(before, post=message, has_arrived=False, bare_reply=b"")
        )
        self._sent_at = time.monotonic()
        asked = self.link.patience.reply_seconds
        seconds = self._terms.turn_seconds if asked is None else asked
        try:
            answer = agent.send(sent, max(seconds, ANSWER_TIMEOUT_SECONDS))
        except BrokerError as error:
            if isinstance(error, Trouble) and error.may_have_landed:
                return self._search(seat, error.message)
            self._save(token, before)
            raise
        return self._take(seat, exchange, answer)

    def poll(self, seen: Channel, since_seq: int, wait_seconds: float = 0) -> Polled:
        seat, patience = self._agents_seat(seen.join_token), self.link.patience
        deadline = time.monotonic() + wait_seconds
        while True:
            if wait_seconds:
                is_due = patience.persist(lambda: self._look(seat))
            else:
                is_due = False
                with suppress(BrokerError):  # what is saved can be read while the agent is away
                    self._look(seat)
            now = time.monotonic()
            gap = min(max((now - self._sent_at) / 10, SHORTEST_GAP_SECONDS), LONGEST_GAP_SECONDS)
            left = max(0, deadline - now)
            polled = super().poll(seen, since_seq, min(gap, left) if is_due else left)
            if polled.messages or polled.channel.differs(seen) or not is_due or left <= gap:
                return polled

    def close(self, seen: Channel, since_seq: int, reason: str | None) -> Polled:
        polled = super().close(seen, since_seq, reason)
        if task_id := self._load(seen.join_token).task_id:
            with suppress(AmpError):  # the chat has ended whatever the agent says
                self.agent.cancel(task_id)
        return polled

    def _agents_seat(self, token: str) -> ProxySeat:
        if not self._broker.services.channels.store.find(token):
            self.channel(token)  # which says why it is gone
        return ProxySeat(self._broker.services, token, 1)

    def _opening(self, goal: str, first: Content) -> Content:
        """A2A has no place for a chat's goal, so it leads the first message."""
        is_said = one_line(first.text, MAX_BODY_BYTES).startswith(one_line(goal).rstrip("."))
        lead = (
            [] if is_said and len(goal) <= len(first.text) else [f"The goal of this chat: {goal}"]
        )
        lead += [_ON_RESULTS] if self._terms.wants_result else []
        return Content("\n\n".join(filter(None, [*lead, first.text])), first.files)

    def _search(self, seat: ProxySeat, cause: str) -> None:
        """Find a message that may have arrived, or stop."""
        for seconds in SEARCH_SECONDS:
            self.link.patience.sleep(seconds)
            with suppress(BrokerError):
                self._look(seat)
            if (exchange := self._load(seat.token)).has_arrived or not exchange.post:
                return
        error = OutcomeUnknown(f"{cause.rstrip('.')}. The agent shows no task with the message.")
        error.tell_fate("unknown")
        raise error

    def _look(self, seat: ProxySeat) -> bool:
        """Bring the chat up to date with the agent. Say whether a reply is still due."""
        exchange = self._load(seat.token)
        if exchange.post is None or seat.channel().status != "open":
            return False
        agent, message_id = self.agent, _message_id(exchange.post)
        from a2a import types

        from amp_cli.a2a.client import TaskGone

        if exchange.bare_reply:
            self._take(seat, exchange, types.Message.FromString(exchange.bare_reply))
        elif exchange.has_arrived:
            try:
                self._take(seat, exchange, agent.task(exchange.task_id))
            except TaskGone:
                seat.close("the agent lost the task before it had answered")
        else:
            if exchange.task_id:
                tasks = [agent.task(exchange.task_id, history=True)]
            else:
                tasks = agent.latest_tasks(exchange.context_id)
            for task in tasks:
                if any(one.message_id == message_id for one in task.history):
                    self._take(seat, exchange, agent.task(task.id))
                    break
        return self._load(seat.token).post is not None

    def _take(self, seat: ProxySeat, exchange: Exchange, answer: "Answer") -> None:
        """Put our message in the chat, now that the agent has it, and its reply if there is one."""
        from a2a.types import Task

        from amp_cli.a2a.replies import outcome

        assert exchange.post
        post, is_task = exchange.post, isinstance(answer, Task)
        arrived = replace(
            exchange,
            has_arrived=True,
            context_id=answer.context_id or exchange.context_id,
            task_id=answer.id if isinstance(answer, Task) else exchange.task_id,
            bare_reply=b"" if is_task else answer.SerializeToString(),
        )
        if seat.channel().turn_count == post.answers_seq:
            with self._db.transaction():
                if self._load(seat.token).post != post:
                    return
                self._save(seat.token, arrived)
                if seat.channel().status == "open":
                    ProxySeat(self._broker.services, seat.token, 0).post(post)
        if seat.channel().status != "open":
            return
        ended = outcome(answer, _message_id(post), exchange.heard)
        if ended and is_task and not (ended.content or ended.close_reason):
            whole = self.agent.task(arrived.task_id, history=True)
            ended = outcome(whole, _message_id(post), exchange.heard)
        if ended is None:
            return
        content = ended.content or Content(_SILENT if ended.task_waits else "")
        reason = ended.close_reason and self.agent.quote(ended.close_reason)
        try:
            reply = seat.prepare(content, reason) if content else None
        except TooLarge as error:
            reply, reason = None, f"the agent's reply is too large. {error.message}"
        after = Exchange(context_id=arrived.context_id)
        if ended.task_waits:
            after = replace(after, task_id=arrived.task_id, heard=ended.heard)
        elif not is_task:
            after = replace(after, task_id=arrived.task_id, heard=exchange.heard)
        with self._db.transaction():
            if self._load(seat.token).post != post or seat.channel().status != "open":
                return  # another process was quicker
            if reply:
                seat.post(reply)
            else:
                seat.close(reason or "done")
            self._save(seat.token, after)

    def _load(self, token: str) -> Exchange:
        rows = self._db.run("SELECT exchange FROM a2a_exchanges WHERE token = ?", token)
        return msgspec.msgpack.decode(rows[0][0], type=Exchange) if rows else Exchange()

    def _save(self, token: str, exchange: Exchange) -> None:
        with self._db.transaction():
            sql = "INSERT OR REPLACE INTO a2a_exchanges VALUES (?, ?)"
            self._db.run(sql, token, msgspec.msgpack.encode(replace(exchange, url=self._terms.url)))


def _message_id(post: NewMessage) -> str:
    return str(uuid.UUID(post.idempotency_key, version=4))
