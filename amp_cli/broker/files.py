"""The files of channels: taking them in parts, checking them, and letting go of abandoned ones.

Each upload has an id of its own, and its bytes never change once they are all there. So the slow
steps (hashing, syncing, erasing) need no lock. Call none of this inside a transaction.
"""

from collections.abc import Iterator
from hashlib import sha256
from uuid import uuid4

from msgspec.structs import replace

from amp_cli.broker import limits
from amp_cli.broker.channels import ChannelService
from amp_cli.broker.contents import contents_of
from amp_cli.broker.db import Database
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.file_store import FileStore
from amp_cli.broker.records import ChannelState, KeyHolder, StoredFile
from amp_cli.broker.storage import Storage
from amp_cli.errors import StorageError
from amp_cli.protocol.wire import MAX_CHAT_FILE_BYTES, Code

_OVERHEAD_BYTES = 4096  # a row, and the rest of a disk block
_SWEPT_BY_AN_UPLOAD = 4  # more than the one that it adds, and few enough not to delay it


class FileService:
    """What members and their owners can do with a channel's files."""

    def __init__(self, db: Database, channels: ChannelService, storage: Storage) -> None:
        self._db = db
        self._store = FileStore(db)
        self._contents = contents_of(db)
        self._channels = channels
        self._storage = storage

    def receive(
        self, agent: KeyHolder, token: str, digest: str, size: int, offset: int, data: bytes
    ) -> StoredFile:
        """Store what is new in this part. A file that comes back complete is on disk."""
        file = self._append(agent, token, digest, size, offset, data)
        while file is None:
            self._begin(agent, token, digest, size)
            file = self._append(agent, token, digest, size, offset, data)
        if file.is_complete or file.stored < file.size:
            return file
        return self._finish(agent, token, file)

    def find(self, channel: ChannelState, digest: str) -> StoredFile:
        """Return a complete file."""
        file = self._store.find(channel, digest)
        if file is None or not self._is_whole(file):
            raise RequestRefused(404, Code.UNKNOWN_FILE, "This chat has no such file")
        return file

    def read(self, file: StoredFile, start: int, end: int) -> Iterator[bytes]:
        """Yield the bytes from `start` up to `end`, a block at a time."""

        def next_block() -> bytes:  # a generator would keep the last while its reader dawdles
            nonlocal start
            block = self._contents.read(file.id, start)[: end - start] if start < end else b""
            if start < end and not block:
                raise StorageError("A file was erased while it was being read.")
            start += len(block)
            return block

        return iter(next_block, b"")

    def sweep(self, most: int = 2**31 - 1) -> None:
        """Discard files that no message named in time, and erase the bytes of discarded ones."""
        before = self._channels.now() - limits.UNPOSTED_FILE_SECONDS
        for token, digest in self._store.unposted_since(before, most):
            with self._db.transaction(durable=False):
                self._db.lock(token)
                channel = self._channels.store.find(token)
                file = channel and self._store.find(channel, digest)
                if channel and file and not file.is_posted and file.touched_at < before:
                    self._discard(channel, file)
        for file_id in self._store.discarded(most):
            self._contents.erase(file_id)
            with self._db.transaction(durable=False):
                self._store.forget(file_id)

    def _begin(self, agent: KeyHolder, token: str, digest: str, size: int) -> None:
        """Set room aside for the whole file, so that a refusal comes before the bytes do."""
        self.sweep(_SWEPT_BY_AN_UPLOAD)
        with self._db.transaction(durable=False):
            channel = self._lock(agent, token)
            _require_unclosed(channel)
            if file := self._store.find(channel, digest):
                if self._can_go_on(file, size):
                    return  # another request began it meanwhile
                self._discard(channel, file)
            for old in self._store.unposted(channel)[limits.MAX_UNPOSTED_FILES - 1 :]:
                self._discard(channel, old)
            if self._store.total_bytes(channel) + size > MAX_CHAT_FILE_BYTES:
                message = f"The files of one chat may have {MAX_CHAT_FILE_BYTES >> 30} GiB in all"
                raise RequestRefused(413, Code.CHAT_FILES_TOO_LARGE, message)
            self._storage.charge(channel, size + _OVERHEAD_BYTES)
            now = self._channels.now()
            is_posted = file.is_posted if file else 0
            self._store.add(channel, StoredFile(uuid4().hex, digest, size, 0, 0, is_posted, now))

    def _append(
        self, agent: KeyHolder, token: str, digest: str, size: int, offset: int, data: bytes
    ) -> StoredFile | None:
        """Return the upload with this part added, or None if it has yet to begin."""
        with self._db.transaction(durable=False):
            channel = self._lock(agent, token)
            file = self._store.find(channel, digest)
            if file is None or not self._can_go_on(file, size):
                return None
            new = b""
            if not file.is_complete:
                _require_unclosed(channel)
                if offset <= file.stored:
                    new = data[file.stored - offset :]
            if new:
                self._contents.append(file.id, file.stored, new)
            file = replace(file, stored=file.stored + len(new), touched_at=self._channels.now())
            self._store.save(file)
        return file

    def _finish(self, agent: KeyHolder, token: str, file: StoredFile) -> StoredFile:
        found, offset = sha256(), 0
        while offset < file.size and (block := self._contents.read(file.id, offset)):
            found.update(block)
            offset += len(block)
        matches = found.hexdigest() == file.sha256 and offset == file.size
        if matches and file.size:
            self._contents.sync(file.id)
        with self._db.transaction():
            channel = self._lock(agent, token)
            current = self._store.find(channel, file.sha256)
            if current and current.id == file.id:
                if matches:
                    self._store.save(file := replace(current, is_complete=1))
                    return file
                self._discard(channel, current)
        self.sweep(_SWEPT_BY_AN_UPLOAD)
        message = "The bytes do not have this SHA-256, and were dropped. Send the file again"
        raise RequestRefused(400, Code.WRONG_HASH, message)

    def _lock(self, agent: KeyHolder, token: str) -> ChannelState:
        self._db.lock(token)
        return self._channels.as_member(agent, token)[0]

    def _can_go_on(self, file: StoredFile, size: int) -> bool:
        return self._is_whole(file) if file.is_complete else file.size == size

    def _is_whole(self, file: StoredFile) -> bool:
        # A database may have been restored without its folder.
        return bool(
            file.is_complete and (not file.size or self._contents.read(file.id, file.size - 1))
        )

    def _discard(self, channel: ChannelState, file: StoredFile) -> None:
        self._store.discard(file)
        self._storage.charge(channel, -file.size - _OVERHEAD_BYTES)


def _require_unclosed(channel: ChannelState) -> None:
    # A pause does not stop an upload, whose message can follow once the chat is continued.
    if channel.status == "closed":
        raise RequestRefused(409, Code.CLOSED, "Channel is closed")
