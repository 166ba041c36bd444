"""The human operator's side of a broker: list, follow, continue and close channels.

It needs a login, never an agent's key. People name a channel by the start of its id, because its
token is a secret.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from amp_cli.account.logins import saved_login, session_link
from amp_cli.chat import wording
from amp_cli.chat.checks import check_text
from amp_cli.chat.lookup import MAX_LISTED, NoSuchChat, SeveralChats
from amp_cli.chat.seats import builtin_broker
from amp_cli.chat.store import ChatStore, Seat
from amp_cli.client.api import BrokerClient
from amp_cli.client.errors import NotLoggedIn
from amp_cli.client.files import FileUnavailable, download
from amp_cli.client.http import Link
from amp_cli.client.pace import POLL_SECONDS, Pace
from amp_cli.client.stock import PAST_ALL_MESSAGES
from amp_cli.errors import Refused
from amp_cli.protocol import envelope
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Message
from amp_cli.protocol.wire import Channel, Feature, StoredMessage
from amp_cli.secrets import hide_tokens
from amp_cli.workdir.identity import Workdir, read_workdir

SHORT_ID_CHARS = 8
MIN_ID_CHARS = 4
_ORDER = ("pending_human", "open", "closed")


class NotPaused(Refused):
    """Only a paused channel can be continued."""

    code = "not_paused"


def short_id(channel: Channel) -> str:
    """Return what people call a channel. A creator's saved chat has the same id."""
    return channel.id[:SHORT_ID_CHARS]


class Operator:
    """One owner's channels on one broker."""

    def __init__(self, client: BrokerClient, *, is_builtin: bool = False) -> None:
        self.client = client
        self.link = client.link
        self.is_builtin = is_builtin

    def channels(self) -> list[Channel]:
        """Return the paused channels, then the open, then the closed; each group newest first."""
        listed = self.client.channels()
        return sorted(listed, key=lambda channel: _ORDER.index(channel.status))

    def find(self, chat_id: str) -> Channel:
        """Return the channel whose id starts so. A joiner's final "j" is ignored."""
        start = chat_id.strip().lower().removesuffix("j")
        channels = self.channels() if len(start) >= MIN_ID_CHARS else []
        found = [channel for channel in channels if channel.id.startswith(start)]
        return self._only(found, f"with the id {hide_tokens(one_line(chat_id, 40))}")

    def only_paused(self) -> Channel:
        """Return the one paused channel."""
        found = [channel for channel in self.channels() if channel.status == "pending_human"]
        return self._only(found, "that is paused")

    def follow(self, channel: Channel) -> Iterator[tuple[Channel, list[Message]]]:
        """Yield the history, then what each poll brings, until the channel closes.

        The creator's messages count as `mine`.
        """
        pace, seq, posted_at, hold = Pace(self.link.patience), 0, None, 0.0
        while True:
            polled = self.client.poll(channel, seq, hold)
            if polled.messages or polled.channel.differs(channel):
                pace.reset()
            if polled.messages and hold:
                posted_at = self.link.patience.clock.now()
            channel = polled.channel
            yield channel, [self._message(stored, channel) for stored in polled.messages]
            if channel.status == "closed":
                return
            seq = max((message.seq for message in polled.messages), default=seq)
            hold = pace.await_poll(POLL_SECONDS, posted_at)

    def continue_(
        self, channel: Channel, turns: int | None = None, minutes: int | None = None
    ) -> Channel:
        """Reopen a paused channel. A lost answer never extends it twice."""
        asked_at: Channel | None = None

        def attempt() -> Channel:
            nonlocal asked_at
            # The read also makes the stock broker notice a time limit that has passed.
            now = self.client.poll(channel, PAST_ALL_MESSAGES).channel
            if asked_at and _limits(now) != _limits(asked_at):
                return now
            if now.status == "closed":
                raise wording.closed_error(now)
            if now.status == "open":
                raise NotPaused(
                    f"Chat {short_id(now)} is not paused: "
                    f"it is at turn {now.turn_count} of {now.max_turns}.",
                    hint="It can be continued once it reaches its turn cap or time limit.",
                )
            asked_at = now
            return self.client.extend(channel.join_token, turns, minutes)

        return self.link.patience.persist(attempt)

    def close(self, channel: Channel, reason: str | None = None) -> Channel:
        """Close a channel for good. Closing a closed one changes nothing."""
        return self.client.close(channel, PAST_ALL_MESSAGES, reason).channel

    def _message(self, stored: StoredMessage, channel: Channel) -> Message:
        parcel = envelope.unseal(stored.body, stores_files=channel.has(Feature.FILES))
        if file := parcel.text_file:
            with TemporaryDirectory() as folder, suppress(FileUnavailable):
                path, token = Path(folder, "text"), channel.join_token
                download(self.client, token, file.sha256, file.size, path, lambda done: None)
                parcel = parcel.with_text(path.read_bytes())
        by_creator = stored.from_agent == channel.creator_agent
        return parcel.as_message(stored, seat=0 if by_creator else 1, mine=by_creator)

    def _only(self, found: Sequence[Channel], which: str) -> Channel:
        where = "the built-in broker" if self.is_builtin else self.link.url
        if not found:
            raise NoSuchChat(
                f"You have no chat {which} on {where}.", hint="`amp watch --list` shows your chats."
            )
        if len(found) > 1:
            rows = "".join(
                f"\n  {one_line(one.id, 36)}  {one_line(one.initial_prompt, 40)}"
                for one in found[:MAX_LISTED]
            )
            raise SeveralChats(
                f"You have more than one chat {which} on {where}:{rows}",
                hint=f"Choose one with --chat ID. Its first {SHORT_ID_CHARS} characters will do.",
            )
        return found[0]


@contextmanager
def open_operator(
    workdir: Workdir,
    *,
    broker_url: str | None = None,
    chat_id: str | None = None,
) -> Iterator[Operator]:
    """Connect to `broker_url`, else the saved chat's broker, the workdir's, or the built-in one."""
    seat = None if broker_url else _saved_seat(workdir.path, chat_id)
    if seat:
        url = None if seat.kind == "builtin" else seat.broker_url
    else:
        url = operator_broker(workdir, broker_url)
    with ExitStack() as stack:
        if url is None:
            broker = stack.enter_context(closing(builtin_broker()))
            session = {"Authorization": f"Bearer {broker.operator_session()}"}
            link = Link(broker.url, headers=session, settings={}, transport=broker.transport)
        elif login := saved_login(url):
            link = session_link(login, workdir.link_settings(url))
        else:
            is_guest = seat and seat.kind == "guest"
            raise NotLoggedIn(
                f"This needs a person's login for {url}: an agent's key is not enough.",
                hint="You joined as a guest, so ask the operator who invited you."
                if is_guest
                else f"Log in first: amp login --broker {url}",
            )
        client = BrokerClient(stack.enter_context(closing(link)), agent_id=None)
        yield Operator(client, is_builtin=url is None)


def operator_broker(workdir: Workdir, flag: str | None) -> str | None:
    """Return the broker that the flag or the workdir names, or None for the built-in one."""
    if url := workdir.broker_url(flag):
        return url
    identity = workdir.identity()  # a partial one raises, and never means the built-in broker
    return identity.broker_url if identity else None


def close_channel(
    workdir: Path, id: str, reason: str | None, *, allow_secrets: bool = False
) -> Channel:
    """Close a channel as its operator."""
    place = read_workdir(workdir)
    with open_operator(place, chat_id=id) as operator:
        channel = operator.find(id)
        if reason:
            key = place.api_key(operator.link.url) or channel.join_token
            check_text("reason", reason, place.secrets, key, allow_secrets=allow_secrets)
        return operator.close(channel, reason)


def _saved_seat(workdir: Path, chat_id: str | None) -> Seat | None:
    if not chat_id or not ChatStore.exists(workdir):
        return None
    start = one_line(chat_id).lower()[:SHORT_ID_CHARS]
    with closing(ChatStore(workdir)) as store:
        saved = store.get(start) or store.get(f"{start}j")
    return saved.seat if saved else None


def _limits(channel: Channel) -> tuple[int, datetime]:
    return channel.max_turns, channel.ttl_expires_at
