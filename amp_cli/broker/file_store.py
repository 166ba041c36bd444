"""The queries about files. A file with no channel is discarded, and its bytes wait to be erased."""

from collections.abc import Sequence

from msgspec.structs import astuple

from amp_cli.broker.db import Database, Row
from amp_cli.broker.records import ChannelState, StoredFile

_FILE = "id, sha256, size, stored, is_complete, is_posted, touched_at"


class FileStore:
    """What is known of each file. `contents.py` has the bytes."""

    def __init__(self, db: Database) -> None:
        self._run = db.run

    def find(self, channel: ChannelState, sha256: str) -> StoredFile | None:
        sql = f"SELECT {_FILE} FROM files WHERE channel_id = ? AND sha256 = ?"
        rows = self._run(sql, channel.id, sha256)
        return StoredFile(*rows[0]) if rows else None

    def add(self, channel: ChannelState, file: StoredFile) -> None:
        sql = f"INSERT INTO files (channel_id, {_FILE}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._run(sql, channel.id, *astuple(file))

    def save(self, file: StoredFile) -> None:
        sql = "UPDATE files SET stored = ?, is_complete = ?, touched_at = ? WHERE id = ?"
        self._run(sql, file.stored, file.is_complete, file.touched_at, file.id)

    def mark_posted(self, channel: ChannelState, sha256: str) -> bool:
        """Keep a file for as long as its chat. Return whether it is there and complete."""
        sql = """UPDATE files SET is_posted = 1
                 WHERE channel_id = ? AND sha256 = ? AND is_complete = 1 RETURNING id"""
        return bool(self._run(sql, channel.id, sha256))

    def total_bytes(self, channel: ChannelState) -> int:
        sql = "SELECT sum(size) FROM files WHERE channel_id = ?"
        return int(self._run(sql, channel.id)[0][0] or 0)

    def unposted(self, channel: ChannelState) -> list[StoredFile]:
        """Return the files that no message has named, the last touched first."""
        sql = f"SELECT {_FILE} FROM files WHERE channel_id = ? AND is_posted = 0"
        rows = self._run(f"{sql} ORDER BY touched_at DESC", channel.id)
        return [StoredFile(*row) for row in rows]

    def unposted_since(self, moment: float, most: int) -> Sequence[Row]:
        """Return the token and hash of such files in any chat, if last touched before then."""
        sql = """SELECT c.token, f.sha256 FROM files f JOIN channels c ON c.id = f.channel_id
                 WHERE f.is_posted = 0 AND f.touched_at < ? LIMIT ?"""
        return self._run(sql, moment, most)

    def discard(self, file: StoredFile) -> None:
        self._run("UPDATE files SET channel_id = NULL WHERE id = ?", file.id)

    def discarded(self, most: int) -> list[str]:
        rows = self._run("SELECT id FROM files WHERE channel_id IS NULL LIMIT ?", most)
        return [file_id for (file_id,) in rows]

    def forget(self, file_id: str) -> None:
        self._run("DELETE FROM files WHERE id = ?", file_id)
