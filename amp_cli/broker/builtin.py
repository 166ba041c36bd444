"""The built-in broker: one user's processes share one SQLite file, with no daemon."""

from contextlib import AbstractContextManager
from pathlib import Path
from threading import Event

from amp_cli.broker.accounts import Credentials
from amp_cli.broker.db import Sqlite
from amp_cli.broker.services import Services
from amp_cli.broker.transport import InProcessTransport, Pause
from amp_cli.broker.wakeups import WakeupPipes
from amp_cli.clock import Clock

__all__ = ["BuiltinBroker", "Credentials"]

_OWNER = "local"


class BuiltinBroker:
    """The broker on the file at `path`. Whoever can open the file is its one owner.

    Trouble with the file comes out of the transport as a StorageError.
    """

    url = "http://builtin.invalid"

    def __init__(self, path: Path) -> None:
        self._db = Sqlite(path)
        self._broker = Services(self._db, Clock(), quota_bytes=None)
        self.transport = _SharedFileTransport(self._broker, WakeupPipes(Path(f"{path}-waiting")))

    def new_agent(self, address: str) -> Credentials:
        """Add an agent, even if another has the same address."""
        return self._broker.accounts.add_agent_at(address, _OWNER)

    def operator_session(self) -> str:
        """Return a bearer token for the operator's routes."""
        return self._broker.accounts.open_session(_OWNER)

    def close(self) -> None:
        """Close the file."""
        self._db.close()


class _SharedFileTransport(InProcessTransport):
    def __init__(self, broker: Services, pipes: WakeupPipes) -> None:
        super().__init__(broker, Clock())
        self._pipes = pipes
        broker.db.listeners.add(pipes.wake)

    def waiting(self, channel_id: str, changed: Event) -> AbstractContextManager[Pause]:
        return self._pipes.waiting(channel_id)
