"""HTTP to one broker. Every request that carries a key or a login goes through here.

Credentials go to that broker alone: redirects are not followed, and plain HTTP beyond loopback
needs the user's leave. URLs hold tokens, so none appears in an error or a log line.
"""

import errno
import logging
import os
import re
import ssl
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx
import msgspec

from amp_cli import __version__
from amp_cli.client.errors import explain
from amp_cli.client.retry import Patience, Trouble, http_date
from amp_cli.errors import BrokerError, ConfigError, Unreachable
from amp_cli.protocol.text import one_line
from amp_cli.protocol.urls import DIRECT_SCHEME, is_loopback, parse_broker_url
from amp_cli.protocol.wire import FILE_TYPE, MAX_CLOCK_ERROR_SECONDS

T = TypeVar("T")
C = TypeVar("C", httpx.Client, httpx.AsyncClient)

CONNECT_TIMEOUT_SECONDS = 5.0
ANSWER_TIMEOUT_SECONDS = 20.0
KEEPALIVE_SECONDS = 4.0  # the stock broker drops an idle connection at 5 s, just as we poll again
MAX_RESPONSE_BYTES = 32 * 1024 * 1024
MAX_READING_SECONDS = 30.0

NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


class Link:
    """A connection to one broker.

    `settings` may hold AMP_ALLOW_HTTP (broker URLs, comma-separated) and SSL_CERT_FILE.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        settings: Mapping[str, str],
        transport: httpx.BaseTransport | None = None,
        patience: Patience | None = None,
    ) -> None:
        is_amp = url.startswith(DIRECT_SCHEME)  # then the transport knows the way
        self._base = "http://direct.invalid" if is_amp else parse_broker_url(url, "the settings")
        self.address = url if is_amp else self._base
        self.url = "the amp:// link" if is_amp else self._base  # as messages name it
        self.patience = patience or Patience()
        self.clock_ahead_seconds = 0  # of the broker's, as of its last answer
        self._headers = {
            "Accept-Encoding": "identity",
            "Cache-Control": "no-cache",
            "Content-Type": "application/json",
            "User-Agent": f"amp/{__version__}",
            **(headers or {}),
        }
        # A client around a given transport would add only cookies, which cost as much as a poll.
        self._http = transport or http_client(httpx.Client, self.url, settings)

    def close(self) -> None:
        """Drop the connection."""
        self._http.close()

    def call(self, method: str, path: str, answer: type[T], **request: Any) -> T:
        """Make a request that is safe to repeat, retrying through passing trouble."""
        return self.patience.persist(lambda: self.once(method, path, answer, **request))

    def once(
        self,
        method: str,
        path: str,
        answer: type[T],
        *,
        body: object = None,
        query: Mapping[str, str | int | float] | None = None,
        held_seconds: float = 0,
    ) -> T:
        """Make one request. Raises Trouble when trying again might help."""
        with self._open(method, path, body, query, held_seconds=held_seconds) as response:
            content = self._read(response)
        try:
            return msgspec.json.decode(content, type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            web_page = content.lstrip().startswith(b"<")
            what = "a web page" if web_page else f"something else ({one_line(str(error), 80)})"
            raise self._not_a_broker(what) from error

    def read_file(
        self, path: str, query: Mapping[str, str], offset: int
    ) -> Generator[bytes, None, None]:
        """Yield a file's bytes from `offset` as they come, for however long that takes."""
        wanted = {"Range": f"bytes={offset}-"} if offset else {}
        with self._open("GET", path, None, query, headers=wanted) as response:
            # Packed bytes could unpack to any size, and we did not ask for them.
            packed = response.headers.get("Content-Encoding", "identity") != "identity"
            if packed or response.headers.get("Content-Type") != FILE_TYPE:
                raise self._not_a_broker("something else in place of a file")
            unwanted = 0 if response.status_code == 206 else offset  # a proxy may ignore Range
            for piece in response.iter_bytes():
                if len(piece) > unwanted:
                    yield piece[unwanted:]
                unwanted = max(0, unwanted - len(piece))
                self.patience.sleep(0)  # raises if asked to stop

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, str | int | float] | None,
        *,
        headers: Mapping[str, str] | None = None,
        held_seconds: float = 0,
    ) -> Iterator[httpx.Response]:
        """Yield a successful answer, with its body unread. Bytes go as they are, others as JSON."""
        if isinstance(body, bytes):
            headers = {"Content-Type": FILE_TYPE}
        elif body is not None:
            body = msgspec.json.encode(body)
        timeout = httpx.Timeout(
            ANSWER_TIMEOUT_SECONDS + held_seconds, connect=CONNECT_TIMEOUT_SECONDS
        )
        request = httpx.Request(
            method,
            f"{self._base}{path}?{urlencode(query)}" if query else self._base + path,  # one parse
            headers={**self._headers, **(headers or {})},
            content=body,
            extensions={"timeout": timeout.as_dict()},
        )
        try:
            sent_at = self.patience.clock.now()
            with closing(self._send(request)) as response:
                self._compare_clocks(response, sent_at)
                if response.is_success:
                    yield response
                    return
                # A server hangs up after its own crash, which could cut off the next request.
                # Leaving the answer unread drops the connection from our side first.
                content = b"" if response.status_code == 500 else self._read(response)
        except httpx.RequestError as error:
            raise self._network_error(error) from error
        now = self.patience.clock.now() - timedelta(seconds=self.clock_ahead_seconds)
        raise explain(self.url, response, content, now)

    def _send(self, request: httpx.Request) -> httpx.Response:
        if isinstance(self._http, httpx.Client):
            return self._http.send(request, stream=True)
        response = self._http.handle_request(request)
        response.request = request
        return response

    def _not_a_broker(self, what: str) -> Trouble:
        return Trouble(
            f"{self.url} did not answer as a broker does: it sent {what}.",
            hint="Check the broker URL, and any proxy or sign-in page on the way to it.",
        )

    def _compare_clocks(self, response: httpx.Response, sent_at: datetime) -> None:
        # A server stamps its answer at some time during the request, to a second or two.
        date = response.headers.get("Date")
        took = self.patience.seconds_since(sent_at)
        if date and took < 2 * ANSWER_TIMEOUT_SECONDS and (stamped := http_date(date)):
            ahead = (sent_at - stamped).total_seconds()
            wrong = not -took - 3 <= ahead <= 3 and abs(ahead) < MAX_CLOCK_ERROR_SECONDS
            self.clock_ahead_seconds = round(ahead) if wrong else 0

    def _read(self, response: httpx.Response) -> bytes:
        content, deadline = bytearray(), time.monotonic() + MAX_READING_SECONDS
        for chunk in response.iter_bytes():
            content += chunk
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("its answer only trickles in")
            if len(content) > MAX_RESPONSE_BYTES:
                raise BrokerError(
                    f"{self.url} sent an answer over the limit of {MAX_RESPONSE_BYTES >> 20} MiB.",
                    hint="Check that the broker URL is right.",
                )
        return bytes(content)

    def _network_error(self, error: httpx.RequestError) -> Unreachable:
        cause = one_line(str(error)).rstrip(".") or type(error).__name__
        if refusal := distrusted(self.url, cause):
            return refusal
        hint = "Check that the broker is running and that its URL is right."
        if os.strerror(errno.EPERM) in cause:
            hint = "A sandbox or firewall forbids the connection. Give amp network access."
        heeds_proxies = isinstance(self._http, httpx.Client) and self._http.trust_env
        if heeds_proxies and not is_loopback(self.url) and _proxied():
            hint += " Proxy variables are set: check the proxy, or add the host to NO_PROXY."
        return Trouble(
            f"Cannot reach the broker at {self.url}: {cause}.",
            hint=hint,
            may_have_landed=not isinstance(error, NEVER_SENT),
        )


def _proxied() -> bool:
    from urllib.request import getproxies

    return bool(getproxies().keys() & {"http", "https", "all"})


def distrusted(url: str, cause: str) -> Unreachable | None:
    """Return the error for a failure to connect, if it comes from a certificate."""
    if "CERTIFICATE_VERIFY_FAILED" not in cause:
        return None
    return Unreachable(
        f"The certificate of {url} is not trusted: {cause}",
        hint="For a private CA, set SSL_CERT_FILE (in .env or the shell) to its PEM file.",
    )


def http_client(kind: type[C], url: str, settings: Mapping[str, str]) -> C:
    """Return a client for one server, on the user's terms for plain HTTP, proxies and CAs."""
    local, plain = is_loopback(url), url.startswith("http:")
    ca_file = settings.get("SSL_CERT_FILE")
    if plain and not local and url not in _allowed(settings):
        raise ConfigError(
            f"{url} is plain HTTP, so anyone on the way could read the key.",
            hint=f"Use https, or if you trust that network, put AMP_ALLOW_HTTP={url} in .env.",
        )
    try:
        return kind(
            # Over plain HTTP the context is unused, and loading roots would cost 25 ms.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else trusting(ca_file),
            trust_env=not local,  # a proxy cannot reach our loopback, and must not see the key
            limits=httpx.Limits(keepalive_expiry=KEEPALIVE_SECONDS),
        )
    except (ValueError, ImportError, httpx.InvalidURL) as error:
        raise ConfigError(
            "The proxy variables (HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY) are not usable.",
            hint="Give the proxy as http://HOST:PORT or socks5://HOST:PORT, or unset them.",
        ) from error


def allowing_http(settings: Mapping[str, str], url: str, allow: bool) -> Mapping[str, str]:
    """Return settings that, if `allow`, permit plain HTTP to this broker."""
    return {**settings, "AMP_ALLOW_HTTP": url} if allow else settings


def _allowed(settings: Mapping[str, str]) -> list[str]:
    urls = settings.get("AMP_ALLOW_HTTP", "").replace(",", " ").split()
    return [parse_broker_url(url, "AMP_ALLOW_HTTP") for url in urls]


def trusting(ca_file: str | None) -> ssl.SSLContext:
    """Return TLS settings that trust this CA, or else the usual roots."""
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else _usual_roots()
    except OSError as error:
        raise ConfigError(
            f"SSL_CERT_FILE ({ca_file}) cannot be loaded: {error.strerror}.",
            hint="Point it at the CA's certificate in PEM form.",
        ) from error


@cache  # a listener connects once for each chat
def _usual_roots() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _hide_channel_urls(record: logging.LogRecord) -> bool:
    record.msg = re.sub(r"/channels/\w+", "/channels/<token>", record.getMessage())
    record.args = None
    return True


logging.getLogger("httpx").addFilter(_hide_channel_urls)
