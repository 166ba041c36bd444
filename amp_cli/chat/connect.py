"""The ways to get a Conversation: start a chat, join one, answer a call, or pick up a saved one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path

import httpx
from msgspec.structs import replace

from amp_cli.chat import checks, seats
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.files import File, check_sendable
from amp_cli.chat.lookup import find_chat, named_chat
from amp_cli.chat.store import ChatStore, SavedChat, Seat, Settings
from amp_cli.client.api import BrokerClient
from amp_cli.client.errors import NotAMember
from amp_cli.client.retry import Patience
from amp_cli.errors import (
    AmpError,
    BadToken,
    BrokerError,
    ChannelClosed,
    ChannelFull,
    Paused,
    UsageError,
)
from amp_cli.protocol.invite import parse_invite
from amp_cli.protocol.urls import is_direct, is_same_broker
from amp_cli.protocol.wire import INVITE_SECONDS, Channel, Member, NewChannel
from amp_cli.workdir.identity import Workdir, read_workdir

_OWN_CHANNEL = "This agent opened that channel, so it cannot be the peer too."


def start(
    prompt: str,
    *,
    to: str | None = None,
    after: str | None = None,
    direct: bool = False,
    workdir: str | PathLike[str] = ".",
    settings: Settings | None = None,
    attach: Sequence[File] = (),
    max_turns: int | None = None,
    ttl_seconds: int | None = None,
    allow_secrets: bool = False,
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Conversation:
    """Open a channel and save the chat. Its `token` is what the other side needs.

    `to` calls a contact, by name or link, and needs no token. `direct` hosts the chat on this
    machine, and the other side needs its `invite_url`. `after` names a saved chat to carry on
    from. The files in `attach` go with our first message.
    """
    settings = settings or Settings()
    if direct and to is not None:
        raise UsageError(
            "A contact's link already says how to reach them.",
            hint="Ask for a direct chat or call a contact, not both.",
            cli_hint="Leave out --direct.",
        )
    if after is not None and to is None and not direct:
        to = contact_of(Path(workdir), after, required=False)
    place = _checked(workdir, settings, needs_identity=to is None and not direct)
    check_sendable(place.path, attach)
    with _closed_on_error() as cleanup:
        store = cleanup.enter_context(closing(ChatStore(place.path)))
        earlier = None if after is None else named_chat(store, after)
        checks.check_text("prompt", prompt, place.secrets, "", allow_secrets=allow_secrets)
        new = NewChannel(
            agent_id="",
            initial_prompt=prompt,
            max_turns=max_turns,
            ttl_seconds=ttl_seconds,
            after=earlier.channel.id if earlier else None,
        )
        channel = invite_url = None
        if to is not None:
            seat, channel = seats.calling_seat(place, settings, to, new, transport, patience)
        elif direct:
            seat = seats.hosting_seat(place)
        else:
            seat = seats.own_seat(place, settings, "creator")
        client = seats.client_for(place, settings, seat, transport, patience)
        cleanup.callback(client.disconnect)
        if channel is None:
            key = seats.key_for(place, settings, seat)
            checks.check_text("prompt", prompt, {}, key, allow_secrets=True)
            lasts = max(INVITE_SECONDS, ttl_seconds or 0)
            created = client.create(replace(new, agent_id=seat.agent_id, invite_seconds=lasts))
            _check_token(created.join_token)
            channel = client.channel(created.join_token)
            invite_url = seats.host(seat, channel.join_token) if direct else created.invite_url
        _check_token(channel.join_token)
        seat = replace(_seated(seat, channel.members[0]), after=earlier.id if earlier else None)
        chat = Conversation.begin(_saved(seat, settings, channel), store, client, place)
        chat.invite_url = invite_url
        if attach:
            try:
                chat.attach_first(attach, allow_secrets=allow_secrets)
            except AmpError:
                chat.close("never began")  # nobody has its token
                raise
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
    settings = settings or Settings()
    url = wanted.broker_url
    is_guest = bool(url and is_direct(url))  # then it works in any workdir
    place = _checked(workdir, settings, needs_identity=not is_guest)
    identity = None if is_guest else seats.own_identity(place, settings)
    guest_url = None if identity and identity.broker_url == url else url
    with _closed_on_error() as cleanup:
        store = cleanup.enter_context(closing(ChatStore(place.path)))
        for saved in store.with_token(wanted.token):
            if saved.seat.role == "joiner":
                client = seats.client_for(place, saved.settings, saved.seat, transport, patience)
                cleanup.callback(client.disconnect)
                chat = Conversation(saved, store, client, place)
                chat.refresh()
                return chat
            if identity and not guest_url and identity.agent_id == saved.seat.agent_id:
                raise UsageError(
                    _OWN_CHANNEL,
                    hint=f"To carry on with it, resume chat {saved.id}.",
                    cli_hint=f"To carry on with it, run `amp resume --chat {saved.id}`.",
                )
        if guest_url:
            link = seats.link_to(place, settings, guest_url, None, transport, patience)
            with closing(link), _telling_a_latecomer():
                seat = seats.guest_seat(link, wanted.token, store.seed())
        else:
            seat = seats.own_seat(place, settings, "joiner")
        client = seats.client_for(place, settings, seat, transport, patience)
        cleanup.callback(client.disconnect)
        try:
            with _telling_a_latecomer():
                channel, member = _sit_down(client, wanted.token, seat)
        except BadToken as error:
            if seat.kind != "builtin":
                raise
            raise BadToken(
                "This folder has no AGENT.md, and the built-in broker has no such channel.",
                hint="If the chat began on another machine, join with its invite link, "
                "or set this folder up for its broker. Otherwise copy the token again.",
            ) from error
        saved = _saved(_carrying_on(_seated(seat, member), channel, store), settings, channel)
        chat = Conversation.begin(saved, store, client, place)
        chat.refresh()
        return chat


def answer(
    token: str,
    seat: Seat,
    workdir: Workdir,
    settings: Settings,
    store: ChatStore,
    client: BrokerClient,
) -> Conversation:
    """Take up a contact's call, in which the broker has seated us already."""
    with _closed_on_error() as cleanup:
        cleanup.callback(client.disconnect)
        _check_token(token)
        for saved in store.with_token(token):
            if saved.seat.role == "joiner":
                return Conversation(saved, store, client, workdir)
        channel = client.channel(token)
        seat = _carrying_on(_seated(seat, channel.members[1]), channel, store)
        return Conversation.begin(_saved(seat, settings, channel), store, client, workdir)


def contact_of(workdir: Path, chat: str | None, *, required: bool = True) -> str | None:
    """Return whom a saved chat called, to call them again."""
    store, saved = find_chat(workdir, chat)
    store.close()
    name = saved.seat.contact if saved.seat.role == "creator" else None
    if name == "" or (required and not name):
        raise UsageError(
            f"Chat {saved.id} was not a call to a contact with a name.",
            hint="Say whom to call.",
            cli_hint="Say whom to call with --to.",
        )
    return name


def resume(
    chat: str | None = None,
    *,
    workdir: str | PathLike[str] = ".",
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Conversation:
    """Pick up a saved chat by its id, or the only one there is. This asks the broker nothing."""
    with _closed_on_error() as cleanup:
        store, saved = find_chat(Path(workdir), chat)
        cleanup.callback(store.close)
        place = read_workdir(Path(workdir).resolve())
        client = seats.client_for(place, saved.settings, saved.seat, transport, patience)
        return Conversation(saved, store, client, place)


def _checked(
    workdir: str | PathLike[str], settings: Settings, *, needs_identity: bool = True
) -> Workdir:
    """Report faulty settings or a faulty identity before anything is created."""
    path = Path(workdir).resolve()
    checks.check_settings(settings, path)
    place = read_workdir(path)
    if needs_identity:
        seats.own_identity(place, settings)
    return place


def _check_token(token: str) -> None:
    if not re.fullmatch(r"[0-9A-Za-z]+", token):
        raise BrokerError("The broker made a token that is not one.", hint="Check its URL.")


def _carrying_on(seat: Seat, channel: Channel, store: ChatStore) -> Seat:
    """Find the chat that the creator carries on from. They may name only one that they were in."""
    for suffix in ("j", "") if channel.after else ():
        earlier = store.get(f"{channel.after:.8}{suffix}")
        if (
            earlier
            and earlier.channel.id == channel.after
            and earlier.peer
            and earlier.peer.agent_address == channel.members[0].agent_address
            and is_same_broker(earlier.seat.broker_url, seat.broker_url)
        ):
            return replace(seat, after=earlier.id)
    return seat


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
        raise UsageError(_OWN_CHANNEL, hint="Join from another agent's workdir.")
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
            hint="Resume the chat in the workdir that it joined from.",
        )
    return channel, ours[0]


@contextmanager
def _telling_a_latecomer() -> Iterator[None]:
    try:
        yield
    except Paused as error:
        raise Paused(
            "The invite has run out, so the chat is paused.",
            hint="Ask whoever invited you to run `amp continue`, or to press Continue in the "
            "broker's console. Then join again, with the same invite.",
        ) from error
    except ChannelClosed as error:
        hint = "Ask whoever invited you for a new invite."
        raise ChannelClosed("That chat has been closed.", hint=hint) from error


def _seated(seat: Seat, member: Member) -> Seat:
    role = "creator" if member.role == "creator" else "joiner"
    return replace(seat, address=member.agent_address, role=role)


def _saved(seat: Seat, settings: Settings, channel: Channel) -> SavedChat:
    # The id names a lock file and goes into commands, so only hex digits of the broker's are kept.
    digits = re.sub(r"[^0-9a-f]", "", channel.id).ljust(8, "0")
    chat_id = digits[:8] + ("j" if seat.role == "joiner" else "")
    return SavedChat(id=chat_id, seat=seat, settings=settings, channel=channel)


@contextmanager
def _closed_on_error() -> Iterator[ExitStack]:
    with ExitStack() as cleanup:
        yield cleanup
        cleanup.pop_all()
