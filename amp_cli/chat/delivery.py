"""The writing half of a chat: getting one draft stored exactly once, and closing for certain.

The draft is on disk before each post, with the time until which that post might still land. So
whoever comes next, after a lost answer or a crash, reads before sending again. Only reading a
message back proves that it was stored.
"""

import hashlib
from datetime import timedelta

from msgspec.structs import replace

from amp_cli.chat import wording
from amp_cli.chat.feed import Feed
from amp_cli.chat.link import ANSWER_TIMEOUT_SECONDS
from amp_cli.chat.refusals import Trouble
from amp_cli.errors import (
    ChannelClosed,
    NotYourTurn,
    Paused,
    PeerSpokeAgain,
    Unreachable,
)
from amp_cli.protocol.turn import Line, Move
from amp_cli.protocol.wire import NewMessage
from amp_cli.workdir.chats import Draft

SETTLE_SECONDS = 10.0  # how long a post may still land after its connection has failed


def require_turn(feed: Feed, answers_seq: int) -> None:
    """Raise unless a reply to `answers_seq` may be posted now."""
    channel, chat_id = feed.saved.channel, feed.saved.id
    if channel.status == "closed":
        raise ChannelClosed(
            f"Not sent. {wording.closed(channel)}", hint="Start a new chat to go on."
        )
    if feed.move is Move.STOP:
        raise Paused(f"Not sent. {wording.paused(channel)}", hint=wording.human_needed(chat_id))
    if feed.move is Move.WAIT:
        why = "the last message is yours" if feed.last else "the creator speaks first"
        raise NotYourTurn(f"It is not your turn: {why}.")
    if feed.seq != answers_seq:
        raise PeerSpokeAgain("Not sent: the peer has spoken again since you last read.")


def find_landed(feed: Feed) -> Line | None:
    """Return the saved draft's message if it was stored, waiting out a post that is in doubt."""
    draft, clock = feed.saved.draft, feed.patience.clock
    if draft is None:
        return None
    if draft.in_doubt_until and not _stored(feed, draft):
        until = min(draft.in_doubt_until, clock.now() + timedelta(seconds=SETTLE_SECONDS))
        feed.refresh()
        # An idempotent broker refuses a late copy by itself, so there is nothing to wait for.
        while not (feed.saved.channel.idempotent or _stored(feed, draft)) and clock.now() < until:
            feed.patience.sleep(1)
            feed.refresh()
        if not _stored(feed, draft):
            feed.store.update(feed.saved, durable=False, draft=replace(draft, in_doubt_until=None))
    return _stored(feed, draft)


def deliver(feed: Feed, draft: Draft, close_reason: str | None) -> Line:
    """Post a draft until it is read back, or the turn is no longer ours."""
    saved, clock = feed.saved, feed.patience.clock
    identity = f"{saved.channel.id} {saved.seat.agent_id} {draft.answers_seq} {draft.body}"
    message = NewMessage(
        agent_id=saved.seat.agent_id,
        body=draft.body,
        idempotency_key=hashlib.sha256(identity.encode()).hexdigest()[:32],
        answers_seq=draft.answers_seq,
        close_reason=close_reason,
    )
    tried = False

    def doubt(seconds: float | None) -> None:
        until = None if seconds is None else clock.now() + timedelta(seconds=seconds)
        feed.store.update(saved, draft=replace(draft, in_doubt_until=until))

    def attempt() -> Line:
        nonlocal tried
        if tried:
            feed.refresh()
            if line := find_landed(feed):
                return line
            require_turn(feed, draft.answers_seq)
        tried = True
        doubt(ANSWER_TIMEOUT_SECONDS + SETTLE_SECONDS)
        try:
            feed.client.post(saved.channel.join_token, message)
        except Trouble as trouble:
            doubt(SETTLE_SECONDS if trouble.may_have_landed else None)
            raise
        except (Paused, ChannelClosed, PeerSpokeAgain):
            feed.refresh()
            if line := _stored(feed, draft):
                return line  # an earlier try landed late, and that is what changed the channel
            doubt(None)
            require_turn(feed, draft.answers_seq)
            raise
        feed.refresh()
        if line := _stored(feed, draft):
            return line
        doubt(SETTLE_SECONDS)  # the read may have come from a cache or a lagging replica
        raise Trouble(
            "The broker accepted the message, but does not show it.",
            hint="Tell whoever runs the broker.",
        )

    try:
        return feed.patience.persist(attempt)
    except Unreachable as error:
        error.hint += " The message is saved, and sending it again cannot double it."
        raise


def close(feed: Feed, reason: str | None) -> None:
    """Close the channel, and read that back: a close that races a post can be undone."""

    def attempt() -> None:
        feed.refresh()
        if feed.saved.channel.status != "closed":
            feed.client.close(feed.saved.channel.join_token, reason)
            feed.refresh()
        if feed.saved.channel.status != "closed":
            raise Trouble("The broker accepted the close but stayed open.", hint="Close it again.")

    feed.patience.persist(attempt)


def _stored(feed: Feed, draft: Draft) -> Line | None:
    later = feed.lines(after=draft.answers_seq)
    return next((line for line in later if line.mine and line.body == draft.body), None)
