"""Starting the host process, and knowing whether it runs. One user has one, for all direct chats.

Its key and port are kept, so a link outlives it. The host holds one lock for as long as it runs,
and takes a second to decide that it may end. Whoever needs it looks under that second lock, after
saving the need, so the host never ends on a chat that has just begun.
"""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import httpx
import msgspec
from msgspec.structs import replace

from amp_cli.atomic import write_file
from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.client.iroh_binding import RELAY_VARIABLE, relay_choice, require_iroh
from amp_cli.database import storage_errors
from amp_cli.direct.chats import any_needs_host
from amp_cli.errors import ConfigError, StorageError
from amp_cli.home import data_folder, make_private
from amp_cli.lock import FileLock
from amp_cli.secrets import exported_secrets

PORT_VARIABLE = "AMP_DIRECT_PORT"
CHECK_EVERY_SECONDS = 2.0

_PORTS = range(20_000, 32_768)  # below those that systems hand out, so it is free next time too


class HostState(msgspec.Struct, frozen=True, kw_only=True):
    """What is kept of the host. It writes the last three itself."""

    secret_key: bytes
    port: int
    relay: str | None  # as AMP_DIRECT_RELAY gave it
    pid: int = 0
    url: str = ""
    has_relay: bool = False


class HostFolder:
    """The host's files, in the user's data folder."""

    def __init__(self) -> None:
        self.path = data_folder().absolute() / "direct"
        self.log = self.path / "host.log"
        self._state = self.path / "host.json"
        with storage_errors(self.path):
            make_private(self.path)

    def lock(self, name: str) -> FileLock:
        """Return one of the folder's locks."""
        return FileLock(self.path / f"{name}.lock")

    def is_held(self, name: str) -> bool:
        """Say whether a lock is held. Looking takes it for a moment, so hold `changing`."""
        is_free = (lock := self.lock(name)).acquire()
        lock.release()
        return not is_free

    def has_listener(self) -> bool:
        """Say whether a listener wants calls, and clear away the locks of those that ended."""
        for file in self.path.glob("listener-*.lock"):
            if self.is_held(file.stem):
                return True
            file.unlink(missing_ok=True)
        return False

    def read(self) -> HostState | None:
        """Return the saved state."""
        with storage_errors(self._state):
            try:
                return msgspec.json.decode(self._state.read_bytes(), type=HostState)
            except FileNotFoundError:
                return None
            except msgspec.DecodeError as error:
                raise StorageError(
                    f"{self._state} is damaged.",
                    hint="Restore it from a backup, or delete it and give out new links.",
                ) from error

    def write(self, state: HostState) -> None:
        """Save the state."""
        with storage_errors(self._state):
            write_file(self._state, msgspec.json.encode(state), private=True)


def start_host(settings: Mapping[str, str]) -> HostState:
    """See that the host runs on the terms that the user chose, and return where it is."""
    folder, relay, port = HostFolder(), relay_choice(settings), _port_choice()
    with folder.lock("changing"):
        old = folder.read()
        if old and folder.is_held("running"):
            if (relay, port or old.port) == (old.relay, old.port):
                folder.write(old)  # it stays for a while after each write
                return old
            chosen = f"{RELAY_VARIABLE}={old.relay}" if old.relay else f"{RELAY_VARIABLE} unset"
            raise ConfigError(
                f"The direct host (process {old.pid}) runs on port {old.port} with {chosen}.",
                hint="Use the same settings, or try again when its chats and listeners have ended.",
            )
        return _launch(
            folder,
            HostState(
                secret_key=old.secret_key if old else os.urandom(32),
                port=port or (old.port if old and old.url else random.choice(_PORTS)),
                relay=relay,
                url=old.url if old else "",
            ),
        )


def running_host() -> HostState | None:
    """Return the host, if it runs."""
    folder = HostFolder()
    with folder.lock("changing"):
        return folder.read() if folder.is_held("running") else None


def reach_notice() -> str:
    """Say who can use a new link, if not everyone can."""
    if (state := HostFolder().read()) is None or state.has_relay:
        return ""
    why = "Relays are off" if state.relay == "off" else "No relay answered"
    return f"{why}, so the link works only from where UDP port {state.port} here can be reached."


def keep_host(is_needed: Callable[[], bool] = lambda: True) -> None:
    """Start the host again as it last ran, if it has ended too soon."""
    folder = HostFolder()
    with folder.lock("changing"):
        if not folder.is_held("running") and is_needed() and (state := folder.read()):
            _launch(folder, state)


@contextmanager
def taking_calls(settings: Mapping[str, str]) -> Iterator[HostState]:
    """Keep the host from ending, for a listener."""
    folder = HostFolder()
    lock = folder.lock(f"listener-{os.urandom(8).hex()}")
    with folder.lock("changing"):
        lock.acquire()
    try:
        yield start_host(settings)
    finally:
        lock.release()


class HostedTransport(httpx.BaseTransport):
    """The built-in broker, for our own seat in a direct chat. Using it keeps the host running."""

    def __init__(self, broker: BuiltinBroker) -> None:
        self._broker = broker
        self._check_at = 0.0

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if time.monotonic() >= self._check_at:
            with suppress(ConfigError):  # the chat itself still works, and `status` tells
                keep_host(lambda: any_needs_host(self._broker.services.db, time.time()))
            self._check_at = time.monotonic() + CHECK_EVERY_SECONDS
        return self._broker.transport.handle_request(request)

    def close(self) -> None:
        self._broker.close()


def _port_choice() -> int | None:
    """Never from a folder: the port is in every link that this user has given out."""
    if not (text := os.environ.get(PORT_VARIABLE, "").strip()):
        return None
    if not (text.isdecimal() and len(text) < 6 and 0 < int(text) < 65536):
        raise ConfigError(f"{PORT_VARIABLE} is not a port.", hint="Give one from 1 to 65535.")
    return int(text)


def _launch(folder: HostFolder, state: HostState) -> HostState:
    require_iroh()
    folder.write(replace(state, pid=0))
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY") or not any(exported_secrets({name: value}))
    }
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with storage_errors(folder.log), folder.log.open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "amp_cli.direct.host"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=Path(folder.path.anchor),  # so that it keeps no folder in use
            env=environment | {"AMP_HOME": str(folder.path.parent)},
            start_new_session=True,
            creationflags=flags,
        )
    assert process.stdout
    with process.stdout:
        said = process.stdout.readline()
    Thread(target=process.wait, daemon=True).start()
    if said.strip() == b"ready" and (running := folder.read()):
        return running
    problem = [f"The direct host did not start. See {folder.log}.", "Try again."]
    with suppress(msgspec.DecodeError):
        problem = msgspec.json.decode(said)
    raise ConfigError(problem[0], hint=problem[1])
