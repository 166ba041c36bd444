"""What each of a broker's error answers means, and whether trying again can help."""

from datetime import datetime

import httpx
import msgspec

from amp_cli.client.retry import Trouble, retry_after
from amp_cli.client.stock import code_from_words
from amp_cli.errors import (
    AmpError,
    BadKey,
    BadToken,
    BrokerError,
    ChannelClosed,
    ChannelFull,
    Paused,
    PeerSpokeAgain,
)
from amp_cli.protocol.text import one_line
from amp_cli.protocol.urls import BUILTIN_URL
from amp_cli.protocol.wire import Code, Refusal
from amp_cli.secrets import hide_tokens

_NO_ROOM = (Code.OVER_QUOTA, Code.TOO_MANY_CHANNELS, Code.FILE_TOO_LARGE, Code.CHAT_FILES_TOO_LARGE)


class NotLoggedIn(BadKey):
    """There is no login for the broker, or it has expired."""

    code = "not_logged_in"


class NotAMember(BrokerError):
    """The channel exists, and this agent has no seat in it."""

    code = "not_a_member"


class NoRoom(BrokerError):
    """A quota or a limit of the broker is reached, and waiting frees nothing."""

    hint = "Nothing was changed."


class FileUnavailable(BrokerError):
    """The broker lacks a file, or its bytes do not have the size and hash that were named."""

    code = "file_unavailable"
    hint = "The file has to be sent again."


class WrongHash(BrokerError):
    """The broker dropped an upload whose bytes did not have the hash that named it."""


class HttpRefusal(BrokerError):
    """A refusal that has no meaning of its own in the chat protocol."""

    hint = "Check the request and the broker URL."
    cli_hint = f"{hint} `amp doctor` tests the set-up."

    def __init__(self, message: str, *, status: int) -> None:
        super().__init__(message)
        self.status = status


def explain(url: str, response: httpx.Response, content: bytes, now: datetime) -> AmpError:
    """Return the error for an answer that is not a success."""
    status, refusal = response.status_code, _refusal(content)
    said = refusal.detail
    detail = said if isinstance(said, str) else "; ".join(problem.msg for problem in said)
    detail = one_line(hide_tokens(detail[:2000]))
    if refusal.code in _NO_ROOM:
        return NoRoom(f"The broker at {url} has no room. {detail}.")
    if status in (408, 429) or status >= 500:
        return Trouble(
            f"The broker at {url} answered HTTP {status}: {detail}",
            hint="Try again in a while. If it lasts, tell whoever runs the broker.",
            may_have_landed=status != 429,
            status=status,
            retry_after_seconds=retry_after(response.headers.get("Retry-After", ""), now),
        )
    if 300 <= status < 400:
        target = hide_tokens(one_line(response.headers.get("Location", "").partition("?")[0]))
        return BrokerError(
            f"{url} redirects to {target}, and amp sends no key along a redirect.",
            hint="If the broker has moved, put its new URL in AGENT.md.",
        )
    code = refusal.code or code_from_words(status, detail)
    return _meaning(url, code, refusal.limit) or HttpRefusal(
        f"{url} refused the request (HTTP {status}): {detail}",
        status=status,
    )


def _meaning(url: str, code: str | None, limit: int | None) -> AmpError | None:
    match code:
        case Code.BAD_KEY if url == BUILTIN_URL:
            return BadKey(
                "This chat is not on this machine's built-in broker: it began on another machine, "
                "or amp's data folder has been changed or deleted.",
                hint="Set AMP_HOME as it was then, or start a new chat.",
            )
        case Code.BAD_KEY:
            return BadKey(
                f"The broker at {url} does not accept this key.",
                hint="Put a current key for this broker in .env as AMP_API_KEY.",
            )
        case Code.NOT_A_MEMBER:
            return NotAMember(
                "This agent is not a member of the channel.",
                hint="Check that AGENT.md still has the agent id that joined.",
            )
        case Code.UNKNOWN_AGENT:
            return BadKey(
                f"The broker at {url} has no agent with this id for this key.",
                hint="Check that the Agent ID in AGENT.md and the key in .env belong together.",
            )
        case Code.UNKNOWN_CHANNEL:
            return BadToken(
                f"The broker at {url} has no channel with that token.",
                hint="Copy the token again (case matters), and check that you both use one broker.",
            )
        case Code.FULL:
            return ChannelFull(
                "The channel is full: it already has two members.",
                hint="Ask the other operator to start a new chat.",
            )
        case Code.PAUSED:
            return Paused(
                "The channel is paused: it reached its turn cap or time limit.",
                hint="A human must Close or Continue it.",
            )
        case Code.CLOSED:
            return ChannelClosed("The channel is closed.", hint="Start a new chat to go on.")
        case Code.UNKNOWN_FILE:
            return FileUnavailable(f"The broker at {url} does not have this file.")
        case Code.WRONG_HASH:
            return WrongHash(f"The file that reached {url} does not have the hash that names it.")
        case Code.NOT_LATEST:
            return PeerSpokeAgain("A newer message arrived first.")
        case Code.TOO_MANY_TURNS | Code.TOO_MUCH_TIME if limit:
            turns = code == Code.TOO_MANY_TURNS
            flag, unit = ("--max-turns", "turns") if turns else ("--ttl", "seconds")
            return BrokerError(
                f"This broker allows a chat from 1 to {limit:,} {unit}.",
                hint="Ask for a value in that range. A human can Continue a chat past it.",
                cli_hint=f"Give {flag} a value in that range. A human can Continue a chat past it.",
            )
    return None


def _refusal(content: bytes) -> Refusal:
    try:
        return msgspec.json.decode(content, type=Refusal)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if content.lstrip().startswith(b"<"):
            return Refusal(detail="a web page, probably from a proxy.")
        return Refusal(detail=content[:1000].decode(errors="replace") or "no reason given.")
