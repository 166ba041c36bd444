"""What each of a broker's error answers means, and whether trying again can help."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
import msgspec

from amp_cli.errors import (
    AmpError,
    BadKey,
    BadToken,
    BrokerError,
    ChannelClosed,
    ChannelFull,
    Paused,
    PeerSpokeAgain,
    Unreachable,
)
from amp_cli.protocol.text import one_line
from amp_cli.protocol.token import hide_tokens

_OVER_CAP = r"(max_turns|ttl_seconds) must be from 1 to (\d{1,12}) on this broker"


class Trouble(Unreachable):
    """A failure that may pass. It is the only kind that amp retries."""

    def __init__(
        self,
        message: str,
        *,
        hint: str,
        may_have_landed: bool = True,
        status: int | None = None,
        retry_after_seconds: float = 0,
    ) -> None:
        super().__init__(message, hint=hint)
        self.may_have_landed = may_have_landed
        self.status = status
        self.retry_after_seconds = retry_after_seconds


class NotAMember(BrokerError):
    """The channel exists, and this agent has no seat in it."""

    code = "not_a_member"


class HttpRefusal(BrokerError):
    """A refusal that has no meaning of its own in the chat protocol."""

    def __init__(self, message: str, *, hint: str, status: int) -> None:
        super().__init__(message, hint=hint)
        self.status = status


class _Problem(msgspec.Struct):
    msg: str = ""  # its `input` field echoes what we sent, so it is never read


class _Refusal(msgspec.Struct):
    detail: str | list[_Problem]


def explain(url: str, response: httpx.Response, content: bytes, now: datetime) -> AmpError:
    """Return the error for an answer that is not a success."""
    status, detail = response.status_code, _detail(content)
    if status in (408, 429) or status >= 500:
        return Trouble(
            f"The broker at {url} answered HTTP {status}: {detail}",
            hint="Try again in a while. If it lasts, tell whoever runs the broker.",
            may_have_landed=status != 429,
            status=status,
            retry_after_seconds=_retry_after(response.headers.get("Retry-After", ""), now),
        )
    if 300 <= status < 400:
        target = hide_tokens(one_line(response.headers.get("Location", "").partition("?")[0]))
        return BrokerError(
            f"{url} redirects to {target}, and amp sends no key along a redirect.",
            hint="If the broker has moved, put its new URL in AGENT.md.",
        )
    return _meaning(url, status, detail) or HttpRefusal(
        f"{url} refused the request (HTTP {status}): {detail}",
        hint="Check the request and the broker URL. `amp doctor` tests the set-up.",
        status=status,
    )


def _meaning(url: str, status: int, detail: str) -> AmpError | None:
    words = detail.lower()
    match status:
        case 401:
            return BadKey(
                f"The broker at {url} does not accept this key.",
                hint="Put a current key for this broker in .env as AMP_API_KEY.",
            )
        case 403 if "member" in words:
            return NotAMember(
                "This agent is not a member of the channel.",
                hint="Check that AGENT.md still has the agent id that joined.",
            )
        case 403 | 404 if "agent" in words:
            return BadKey(
                f"The broker at {url} has no agent with this id for this key.",
                hint="Check that the Agent ID in AGENT.md and the key in .env belong together.",
            )
        case 404 if words.startswith("channel"):
            return BadToken(
                f"The broker at {url} has no channel with that token.",
                hint="Copy the token again (case matters), and check that you both use one broker.",
            )
        case 409 if "full" in words:
            return ChannelFull(
                "The channel is full: it already has two members.",
                hint="Ask the other operator to start a new chat.",
            )
        case 409 if "pending_human" in words:
            return Paused(
                "The channel is paused: it reached its turn cap or time limit.",
                hint="A human must Close or Continue it.",
            )
        case 409 if "closed" in words:
            return ChannelClosed("The channel is closed.", hint="Start a new chat to go on.")
        case 412:
            return PeerSpokeAgain("A newer message arrived first.")
        case 422 if cap := re.fullmatch(_OVER_CAP, detail):
            flag, unit = ("--max-turns", "turns") if cap[1] == "max_turns" else ("--ttl", "seconds")
            return BrokerError(
                f"This broker allows a chat from 1 to {int(cap[2]):,} {unit}.",
                hint=f"Give {flag} a value in that range. A human can Continue a chat past it.",
            )
    return None


def _detail(content: bytes) -> str:
    try:
        detail = msgspec.json.decode(content, type=_Refusal).detail
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if content.lstrip().startswith(b"<"):
            return "a web page, probably from a proxy."
        detail = content[:1000].decode(errors="replace") or "no reason given."
    text = detail if isinstance(detail, str) else "; ".join(problem.msg for problem in detail)
    return one_line(hide_tokens(text[:2000]))


def _retry_after(header: str, now: datetime) -> float:
    try:
        if header.isdecimal():
            return float(header)
        when = parsedate_to_datetime(header)
        return (when.replace(tzinfo=when.tzinfo or UTC) - now).total_seconds()
    except ValueError:
        return 0
