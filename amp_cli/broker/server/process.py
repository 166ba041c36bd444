"""Running the app under uvicorn: the socket, TLS, and a clean stop."""

import asyncio
import gc
import ipaddress
import logging
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import psutil
import uvicorn

from amp_cli.broker import limits
from amp_cli.broker.db import Database
from amp_cli.broker.server.asgi import BrokerApp
from amp_cli.broker.server.connections import ClientConnections
from amp_cli.broker.store import save_served_url
from amp_cli.errors import ConfigError, UsageError
from amp_cli.protocol.urls import is_loopback

_BACKLOG = 4096
_SHUTDOWN_SECONDS = 5
_OTHER_FILES = 48  # the database's connections, pages being read, and the like
_ALL_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_VIRTUAL_INTERFACES = ("docker", "br-", "veth", "virbr", "vmnet", "vboxnet", "bridge", "vEthernet")


@dataclass(frozen=True, kw_only=True)
class Listening:
    """Where and how to serve. Port 0 takes any free one."""

    host: str
    port: int
    public_url: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    quota_bytes: int = limits.QUOTA_BYTES_PER_OWNER

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise UsageError("--tls-key was given alone.", hint="Give --tls-cert too.")

    @property
    def is_exposed(self) -> bool:
        """Whether requests would cross a network unencrypted."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_encrypted = self.tls_cert or (self.public_url or "").startswith("https:")
        return not (is_encrypted or is_loopback(f"http://{host}"))


def serve(db: Database, where: Listening, ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `ready` gets the broker's URL once connections are taken."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    most = allow_many_connections()
    app = BrokerApp(db, where.public_url, quota_bytes=where.quota_bytes, most_connections=most)
    connections = ClientConnections(app, most, tls_context(where))
    config = configure(connections)
    with bind(where) as listener:
        url = where.public_url or own_url(where, listener)
        if where.host in _ALL_ADDRESSES:
            app.network_url = url
        with db.transaction():
            save_served_url(db, url)
        gc.freeze()  # what is loaded stays loaded, so no collection need look at it again
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(_run(uvicorn.Server(config), app, connections, listener, lambda: ready(url)))


async def _run(
    server: uvicorn.Server,
    app: BrokerApp,
    connections: ClientConnections,
    listener: socket.socket,
    ready: Callable[[], None],
) -> None:
    # Once it has stopped, uvicorn passes the signal on to these. The default ones would end us
    # before the database is closed.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    async with app.running():
        serving = asyncio.create_task(server.serve([listener]))
        ready()
        while not (server.should_exit or serving.done()):
            await asyncio.sleep(0.25)
            connections.drop_overdue()
        app.stop_holding()
        await serving


def configure(connections: ClientConnections) -> uvicorn.Config:
    """Return uvicorn's settings for serving through `connections`."""
    return uvicorn.Config(
        connections,
        http=cast(type[asyncio.Protocol], connections.protocol),
        # uvloop would read the start of a handshake before `connections` can hand it to TLS.
        loop="asyncio" if connections.tls else "auto",
        access_log=False,  # paths hold tokens
        log_config=None,
        log_level="error",
        server_header=False,
        lifespan="off",
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=limits.IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )


def tls_context(where: Listening) -> ssl.SSLContext | None:
    """Load the certificate, if one was given."""
    if where.tls_cert is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        for path in filter(None, (where.tls_cert, where.tls_key)):
            path.open("rb").close()  # OpenSSL would not say which file it cannot read
        context.load_cert_chain(where.tls_cert, where.tls_key, password="")
    except OSError as error:
        reason = "the key is missing, locked or another certificate's, or a file is not PEM"
        if error.filename:
            reason = f"{error.filename}: {error.strerror}"
        raise ConfigError(
            f"Cannot load the TLS certificate and key: {reason}.",
            hint="Give --tls-cert the certificate chain and --tls-key its key, "
            "as PEM files with no pass phrase.",
        ) from error
    return context


def bind(where: Listening) -> socket.socket:
    """Take the port."""
    family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
    try:
        listener = socket.create_server((where.host, where.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0]
        raise ConfigError(
            f"Cannot listen on {where.host} port {where.port}: {reason}.",
            hint="Give another --port, or a --host that is one of this machine's addresses.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def own_url(where: Listening, listener: socket.socket) -> str:
    """Return a URL at which others may reach the socket."""
    host = where.host
    if host in _ALL_ADDRESSES:
        host = _network_address(listener.family) or _ALL_ADDRESSES[host]
    host = f"[{host}]" if ":" in host else host
    return f"{'https' if where.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"


def _network_address(family: socket.AddressFamily) -> str | None:
    """Return an address at which other machines may reach this one, if it has any."""
    states = psutil.net_if_stats()
    found = [
        (name.startswith(_VIRTUAL_INTERFACES), ipaddress.ip_address(each.address))
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == family and name in states and states[name].isup
    ]
    found.sort(key=lambda pair: pair[0])
    return next((str(ip) for _, ip in found if not (ip.is_loopback or ip.is_link_local)), None)


def allow_many_connections() -> int:
    """Raise the limit on open files, which is often 256 or 1,024. Return how many clients fit."""
    wanted = limits.MAX_CONNECTIONS + _OTHER_FILES
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
            wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(wanted - _OTHER_FILES, wanted // 4)
