"""Running the app under uvicorn: the socket, TLS, and a clean stop."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from amp_cli.broker import limits
from amp_cli.broker.db import Database
from amp_cli.broker.server.asgi import BrokerApp
from amp_cli.broker.store import save_served_url
from amp_cli.errors import ConfigError

_BACKLOG = 4096
# Longer than a poll interval and than a proxy's usual 60 s, so that we are not the side that
# closes a connection just as the other reuses it.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Listening:
    """Where and how to listen. Port 0 takes any free one."""

    host: str
    port: int
    public_url: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None


def serve(db: Database, where: Listening, ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `ready` gets the broker's URL once connections are taken."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    app = BrokerApp(db, where.public_url)
    config = _configure(app, where)
    _allow_many_connections()
    with _bind(where) as listener:
        url = where.public_url or _own_url(where, listener)
        with db.transaction():
            save_served_url(db, url)
        gc.freeze()  # what is loaded stays loaded, so no collection need look at it again
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(_run(uvicorn.Server(config), app, listener, lambda: ready(url)))


async def _run(
    server: uvicorn.Server, app: BrokerApp, listener: socket.socket, ready: Callable[[], None]
) -> None:
    # Once it has stopped, uvicorn passes the signal on to these. The default ones would end us
    # before the database is closed.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    async with app.running():
        serving = asyncio.create_task(server.serve([listener]))
        ready()
        while not (server.should_exit or serving.done()):
            await asyncio.sleep(0.1)
        app.stop_holding()
        await serving


def _configure(app: BrokerApp, where: Listening) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        ssl_certfile=where.tls_cert,
        ssl_keyfile=where.tls_key,
        access_log=False,  # paths hold tokens
        log_config=None,
        log_level="error",
        server_header=False,
        lifespan="off",
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    try:
        for path in filter(None, (where.tls_cert, where.tls_key)):
            path.open("rb").close()  # OpenSSL would not say which file it cannot read
        config.load()
    except OSError as error:
        reason = "the key is missing, locked or another certificate's, or a file is not PEM"
        if error.filename:
            reason = f"{error.filename}: {error.strerror}"
        raise ConfigError(
            f"Cannot load the TLS certificate and key: {reason}.",
            hint="Give --tls-cert the certificate chain and --tls-key its key, "
            "as PEM files with no pass phrase.",
        ) from error
    return config


def _bind(where: Listening) -> socket.socket:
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


def _own_url(where: Listening, listener: socket.socket) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(where.host, where.host)
    host = f"[{host}]" if ":" in host else host
    return f"{'https' if where.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"


def _allow_many_connections() -> None:
    """Raise the limit on open files, which is often 256 or 1,024, to fit the held polls."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * limits.MAX_HELD_POLLS
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
