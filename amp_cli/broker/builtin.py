"""The built-in broker: one user's processes share one SQLite file, with no daemon."""

from contextlib import AbstractContextManager
from pathlib import Path
from threading import Event

from amp_cli.broker import keys
from amp_cli.broker.accounts import Credentials
from amp_cli.broker.db import Sqlite
from amp_cli.broker.services import Services
from amp_cli.broker.transport import InProcessTransport, Pause
from amp_cli.broker.wakeups import WakeupPipes
from amp_cli.clock import Clock
from amp_cli.protocol.urls import BUILTIN_URL

__all__ = ["BuiltinBroker", "Credentials"]

_OWNER = "local"


class BuiltinBroker:
    """The broker on the file at `path`. Whoever can open the file is its one owner.

    Trouble with the file comes out of the transport as a StorageError.
    """

    url = BUILTIN_URL

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = Sqlite(path)
        self.services = Services(self._db, Clock(), quota_bytes=None)
        self.transport = SharedFileTransport(self.services, path)

    def new_agent(self, address: str, key: str | None = None) -> Credentials:
        """Add an agent, even if another has the same address. One that has `key` is found again."""
        accounts = self.services.accounts
        with self._db.transaction():
            if key and (known := accounts.store.caller(keys.digest(key))):
                return Credentials(known.agent_id, known.address, key, _OWNER)
            return accounts.add_agent_at(address, _OWNER, key)

    def operator_session(self) -> str:
        """Return a bearer token for the operator's routes."""
        return self.services.accounts.open_session(_OWNER)

    def close(self) -> None:
        """Close the file."""
        self._db.close()


class SharedFileTransport(InProcessTransport):
    """Wakes, and is woken by, the other processes that use the file at `path`."""

    def __init__(self, broker: Services, path: Path) -> None:
        super().__init__(broker, Clock())
        self._pipes = WakeupPipes(Path(f"{path}-waiting"))
        broker.db.listeners.add(self._pipes.wake)

    def close(self) -> None:
        """Close the file too: each client opens the broker for itself."""
        self._broker.db.close()

    def waiting(self, channel_id: str, changed: Event) -> AbstractContextManager[Pause]:
        return self._pipes.waiting(channel_id)
