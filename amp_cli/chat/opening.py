"""The three ways to get a Conversation: start a chat, join one, or pick up a saved one."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

import httpx
from msgspec.structs import replace

from amp_cli.chat import outgoing
from amp_cli.chat.choosing import choose_chat
from amp_cli.chat.client import BrokerClient
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.dialing import Dialer
from amp_cli.chat.feed import Feed
from amp_cli.chat.link import Patience
from amp_cli.chat.refusals import NotAMember
from amp_cli.chat.settings import check_settings
from amp_cli.errors import BadToken, BrokerError, ChannelFull, UsageError
from amp_cli.protocol.token import parse_invite
from amp_cli.protocol.urls import parse_broker_url
from amp_cli.protocol.wire import Channel, Member, NewChannel
from amp_cli.workdir.chats import ChatStore, SavedChat, Seat, Settings
from amp_cli.workdir.identity import read_workdir


def start(
    prompt: str,
    *,
    workdir: str | PathLike[str] = ".",
    settings: Settings | None = None,
    max_turns: int | None = None,
    ttl_seconds: int | None = None,
    allow_secrets: bool = False,
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Conversation:
    """Open a channel and save the chat. Its `token` is what the other side needs."""
    dialer = _dialer(workdir, settings or Settings(), transport, patience)
    with _closed_on_error() as cleanup:
        store = ChatStore(dialer.workdir.path)
        cleanup.callback(store.close)
        seat = dialer.own_seat("creator")
        key = dialer.key(seat)
        secrets = dialer.workdir.secrets
        outgoing.check_text("prompt", prompt, secrets, key, allow_secrets=allow_secrets)
        client = dialer.connect(seat, key)
        cleanup.callback(client.disconnect)
        created = client.create(
            NewChannel(
                agent_id=seat.agent_id,
                initial_prompt=prompt,
                max_turns=max_turns,
                ttl_seconds=ttl_seconds,
            )
        )
        if not re.fullmatch(r"[0-9A-Za-z]+", created.join_token):
            raise BrokerError("The broker made a token that is not one.", hint="Check its URL.")
        channel = client.channel(created.join_token)
        chat = _save(dialer, store, client, key, _seated(seat, channel.members[0]), channel)
        chat.invite_url = created.invite_url
        return chat


def join(
    invite: str,
    *,
    workdir: str | PathLike[str] = ".",
    settings: Settings | None = None,
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Conversation:
    """Join by a token, a link or a pasted hand-off.

    Joining again picks up the same seat, with the settings that it has.
    A link to any broker but the workdir's own is joined as a guest, with a new key.
    """
    wanted = parse_invite(invite)
    dialer = _dialer(workdir, settings or Settings(), transport, patience)
    identity = dialer.identity()
    url = wanted.broker_url and parse_broker_url(wanted.broker_url, "the link")
    guest_url = None if identity and identity.broker_url == url else url
    with _closed_on_error() as cleanup:
        store = ChatStore(dialer.workdir.path)
        cleanup.callback(store.close)
        for saved in store.with_token(wanted.token):
            if saved.seat.role == "joiner":
                dialer = Dialer(dialer.workdir, saved.settings, transport, dialer.patience)
                chat = _conversation(dialer, store, saved)
                cleanup.callback(chat.feed.client.disconnect)
                chat.refresh()
                return chat
            if identity and not guest_url and identity.agent_id == saved.seat.agent_id:
                raise _own_channel(f"To carry on with it, run `amp resume --chat {saved.id}`.")
        if guest_url:
            seat = dialer.guest_seat(guest_url, wanted.token, store.seed())
        else:
            seat = dialer.own_seat("joiner")
        key = dialer.key(seat)
        client = dialer.connect(seat, key)
        cleanup.callback(client.disconnect)
        try:
            channel, member = _sit_down(client, wanted.token, seat)
        except BadToken as error:
            if seat.kind != "builtin":
                raise
            raise BadToken(
                "This folder has no AGENT.md, and the built-in broker has no such channel.",
                hint="If the chat began on another machine, join with its invite link, "
                "or run `amp init` for its broker. Otherwise copy the token again.",
            ) from error
        chat = _save(dialer, store, client, key, _seated(seat, member), channel)
        chat.refresh()
        return chat


def resume(
    chat: str | None = None,
    *,
    workdir: str | PathLike[str] = ".",
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Conversation:
    """Pick up a saved chat by its id, or the only one there is. This asks the broker nothing."""
    with _closed_on_error() as cleanup:
        store, saved = choose_chat(Path(workdir), chat)
        cleanup.callback(store.close)
        files = read_workdir(Path(workdir).resolve())
        dialer = Dialer(files, saved.settings, transport, patience or Patience())
        return _conversation(dialer, store, saved)


def _dialer(
    workdir: str | PathLike[str],
    settings: Settings,
    transport: httpx.BaseTransport | None,
    patience: Patience | None,
) -> Dialer:
    path = Path(workdir).resolve()
    check_settings(settings, path)
    dialer = Dialer(read_workdir(path), settings, transport, patience or Patience())
    dialer.identity()  # a faulty identity is reported before anything is created
    return dialer


def _sit_down(client: BrokerClient, token: str, seat: Seat) -> tuple[Channel, Member]:
    """Join if need be, and find our own entry in a member list that has no agent ids."""
    newcomer = False

    def attempt() -> Channel:
        nonlocal newcomer
        try:
            return client.channel(token)  # a join that seemed to fail may have taken the seat
        except NotAMember:
            newcomer = True
        client.join(token)
        return client.channel(token)

    channel = client.link.patience.persist(attempt)
    members = channel.members
    if len(members) == 1:
        raise _own_channel("Join from another agent's workdir.")
    if seat.kind != "account" or (newcomer and len(members) == 2):
        return channel, members[1]
    address = client.address()
    # Joins that race on the stock broker can all succeed. The first two keep their seats.
    ours = [member for member in members[:2] if member.agent_address == address]
    if newcomer and not ours:
        raise ChannelFull("The channel is full: someone joined first.", hint="Ask for a new chat.")
    if len(ours) != 1:
        raise BrokerError(
            "This agent has a seat here under an earlier address, and amp cannot tell which.",
            hint="Run `amp resume` in the workdir that it joined from.",
        )
    return channel, ours[0]


def _own_channel(hint: str) -> UsageError:
    return UsageError("This agent opened that channel, so it cannot be the peer too.", hint=hint)


def _seated(seat: Seat, member: Member) -> Seat:
    role = "creator" if member.role == "creator" else "joiner"
    return replace(seat, address=member.agent_address, role=role)


def _save(
    dialer: Dialer, store: ChatStore, client: BrokerClient, key: str, seat: Seat, channel: Channel
) -> Conversation:
    # The id names a lock file and goes into commands, so only hex digits of the broker's are kept.
    digits = re.sub(r"[^0-9a-f]", "", channel.id).ljust(8, "0")
    chat_id = digits[:8] + ("j" if seat.role == "joiner" else "")
    saved = SavedChat(id=chat_id, seat=seat, settings=dialer.settings, channel=channel)
    store.add(saved)
    if (store.get(chat_id) or saved).channel.join_token != channel.join_token:
        raise BrokerError(f"Another chat here has the id {chat_id}.", hint="Start a new chat.")
    return Conversation(Feed(saved, store, client), dialer.workdir, key)


def _conversation(dialer: Dialer, store: ChatStore, saved: SavedChat) -> Conversation:
    key = dialer.key(saved.seat)
    return Conversation(Feed(saved, store, dialer.connect(saved.seat, key)), dialer.workdir, key)


@contextmanager
def _closed_on_error() -> Iterator[ExitStack]:
    with ExitStack() as cleanup:
        yield cleanup
        cleanup.pop_all()
