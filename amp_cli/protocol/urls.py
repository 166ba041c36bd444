"""Broker URLs in one spelling, so that equal brokers compare equal."""

import ipaddress
from urllib.parse import urlsplit

from amp_cli.errors import ConfigError

DIRECT_SCHEME = "amp://"  # then an iroh ticket: a public key, and where to find its holder
BUILTIN_URL = "http://builtin.invalid"  # its requests never leave the process
THIS_MACHINE = "amp://local"  # the built-in broker of whoever uses the link
A2A_PREFIX = "a2a+"  # then the URL of an A2A agent, whose chats are on the built-in broker

_KEY_ENDS_AT = len("amp://endpoint") + 52  # base32 of a version byte and a public key
_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_broker_url(text: str, where: str) -> str:
    """Return the URL with a lower-case host, no default port and no final slash.

    An error names `where` and not the text, which could hold a password or a misplaced key.
    """
    text = text.strip()
    try:
        parts = urlsplit(text)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if (
        not host
        or parts.scheme not in _DEFAULT_PORTS
        or not text.isprintable()
        or any(mark in text for mark in (*' @?#\\<>"{\ufffd', "amk_"))
    ):
        raise ConfigError(
            f"The broker URL in {where} is not valid.",
            hint="Write it like https://broker.example, with no password, query or other text.",
        )
    host = f"[{host}]" if ":" in host else host
    if port not in (None, _DEFAULT_PORTS[parts.scheme]):
        host += f":{port}"
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"


def is_loopback(url: str) -> bool:
    """Say whether a valid URL names this machine."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_direct(url: str) -> bool:
    """Say whether a broker is reached over iroh."""
    return url.startswith(DIRECT_SCHEME) and url != THIS_MACHINE


def is_same_broker(one: str, other: str) -> bool:
    """Say whether two URLs name one broker. A direct host is its key, wherever it has moved."""
    return one == other or (is_direct(one) and one[:_KEY_ENDS_AT] == other[:_KEY_ENDS_AT])


def broker_name(url: str) -> str:
    """Return what to call a broker in a list. A direct one's URL is long, and tells nothing."""
    if url.startswith(A2A_PREFIX):
        return f"A2A {url.removeprefix(A2A_PREFIX)}"
    return "direct" if is_direct(url) else "built-in" if url == THIS_MACHINE else url
