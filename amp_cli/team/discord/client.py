"""discord.py's client as the team needs it, and words for the ways in which a request fails."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import discord

from amp_cli.client.http import trusting
from amp_cli.errors import ConfigError
from amp_cli.protocol.text import one_line
from amp_cli.team.discord.placement import positions

UNKNOWN_CHANNEL, UNKNOWN_WEBHOOK, TWO_FACTOR_REQUIRED = 10003, 10015, 60003
_BLOCKED = (200000, 240000)  # by AutoMod, and by the filter for harmful links
_BULK_ROUTE = "bulk_channel_update"

FAILURES = (discord.HTTPException, aiohttp.ClientError, OSError)
"""All that a request raises when Discord or the network is at fault."""


class InDoubt(aiohttp.ClientError):
    """A request to make something failed, and may still have taken effect."""


class DiscordClient(discord.Client):
    """Never pings anyone, and never sends a POST again unless Discord has rate-limited it."""

    def __init__(self, ca_file: str | None) -> None:
        # discord.py repeats any request after a 5xx or a reset connection, which can double a post.
        # Raising from aiohttp's hooks gets past that, so the caller can first look what happened.
        hooks = aiohttp.TraceConfig()
        hooks.on_request_end.append(_doubt_answer)
        hooks.on_request_exception.append(_doubt_silence)
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            http_trace=hooks,
            proxy=_proxy(),
            connector=aiohttp.TCPConnector(limit=0, ssl=trusting(ca_file) if ca_file else True),
        )


def _proxy() -> str | None:
    """Return the proxy for Discord's API, gateway and files. discord.py looks for none itself."""
    proxies = {} if proxy_bypass("discord.com") else getproxies()
    if not (proxy := proxies.get("https") or proxies.get("all")):
        return None
    if "://" in proxy and not proxy.lower().startswith(("http://", "https://")):
        raise ConfigError(
            "The proxy in HTTPS_PROXY or ALL_PROXY is not an HTTP proxy, which Discord needs.",
            hint="Give it as http://HOST:PORT, or add discord.com to NO_PROXY.",
        )
    return proxy if "://" in proxy else f"http://{proxy}"


async def reorder(client: discord.Client, guild: int, rows: Sequence[Sequence[Any]]) -> None:
    """Put each row of channels in order.

    This is amp's one use of discord.py's internals. It takes 1 request, where the public way
    takes one for each channel: 49 for a full category.
    """
    moved = {id: position for row in rows for id, position in positions(row).items()}
    bulk: Any = getattr(getattr(client, "http", None), _BULK_ROUTE, None)
    if moved and bulk:
        await bulk(guild, [{"id": id, "position": at} for id, at in moved.items()])
        return
    for row in filter(positions, rows):
        for earlier, later in pairwise(row):
            cached: Any = client.get_channel(later.id)  # `move` counts from what is cached
            await cached.move(after=earlier)


async def _doubt_answer(_: object, __: object, request: aiohttp.TraceRequestEndParams) -> None:
    if request.method == "POST" and request.response.status >= 500:
        request.response.close()
        raise InDoubt(f"Discord answered {request.response.status}")


async def _doubt_silence(
    _: object, __: object, request: aiohttp.TraceRequestExceptionParams
) -> None:
    if request.method == "POST" and isinstance(request.exception, OSError):
        raise InDoubt(reason(request.exception))


def is_refusal(error: BaseException) -> bool:
    """Say whether Discord turned a request down, as opposed to failing or asking for patience."""
    return isinstance(error, discord.HTTPException) and error.status in (400, 403, 404)


def is_about_content(error: discord.HTTPException) -> bool:
    """Say whether Discord objects to what a post holds, so that sending it again is no use."""
    return error.status == 400 or error.code in _BLOCKED


def reason(error: BaseException) -> str:
    """Say why a request failed. aiohttp's own words can quote a URL with a webhook's token."""
    if isinstance(error, discord.HTTPException):
        said = f" ({one_line(error.text).rstrip('.')})" if error.code else ""
        subject = getattr(error, "__notes__", [])  # added by a caller that makes many requests
        return " ".join([f"Discord answered {error.status}{said}", *subject])
    if isinstance(error, InDoubt):
        return str(error)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "it cannot be verified")
        return f"the certificate of {error.host} is not trusted ({why})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"no connection to the proxy at {error.host}:{error.port}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"no connection to {error.host}"
    return "no answer came from Discord"


def network_hint(error: BaseException) -> str:
    """Say what to look at when Discord cannot be reached."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "For a private CA, set SSL_CERT_FILE (in .env or the shell) to its PEM file."
    if _proxy():
        return "Check the proxy in HTTPS_PROXY, or add discord.com to NO_PROXY."
    return "Check the network, and try again."
