"""When each member last polled, and how far it has read.

A durable write on every poll would cost more than the poll, so these marks wait in memory until
an adapter calls `flush`. A crash loses only the newest marks.
"""

from contextlib import suppress
from threading import Lock

from amp_cli.broker.db import Database
from amp_cli.broker.records import ChannelState, SeatState
from amp_cli.broker.store import ChannelStore
from amp_cli.errors import StorageError


class PresenceMarks:
    """The marks that have yet to be stored."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._store = ChannelStore(db)
        self._marks: dict[tuple[str, int], tuple[float, int, float | None]] = {}
        self._mutex = Lock()

    def mark(self, channel: ChannelState, seat: SeatState, now: float, up_to_seq: int) -> None:
        """Note that this seat has been given what this state of the channel has, up to a seq."""
        with self._mutex:
            _, read_seq, read_at = self.of(channel, seat)
            if (given := min(channel.turn_count, up_to_seq)) > read_seq:
                read_seq, read_at = given, now
            self._marks[channel.id, seat.position] = (now, read_seq, read_at)

    def of(self, channel: ChannelState, seat: SeatState) -> tuple[float | None, int, float | None]:
        """Return the time of the seat's last poll, the highest `seq` it was given, and when."""
        return self._marks.get(
            (channel.id, seat.position), (seat.polled_at, seat.read_seq, seat.read_at)
        )

    def flush(self) -> None:
        """Store the marks. If the database fails they stay, and reading carries on."""
        with self._mutex:
            marks = sorted(self._marks.items())  # one order for every process, so no deadlock
        if not marks:
            return
        with suppress(StorageError):
            with self._db.transaction(durable=False):
                for seat, mark in marks:
                    self._store.save_poll(seat[0], seat[1], *mark)
            with self._mutex:
                for seat, mark in marks:
                    if self._marks.get(seat) == mark:
                        del self._marks[seat]
