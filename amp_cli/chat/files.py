"""A chat's files on their way: staged in an outbox, carried by the broker, and kept under `.amp`.

A message is saved only when all of its files are here and checked.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from amp_cli.chat.store import chat_folder
from amp_cli.client import files as transfer
from amp_cli.client.api import BrokerClient
from amp_cli.database import storage_errors
from amp_cli.errors import TooLarge
from amp_cli.lock import FileLock
from amp_cli.protocol import envelope, markers
from amp_cli.protocol.envelope import Parcel
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.protocol.wire import MAX_BODY_BYTES, MAX_CHAT_FILE_BYTES, MAX_FILES, Channel, Feature
from amp_cli.secrets import is_key_file
from amp_cli.trust import check_link
from amp_cli.workdir.attachments import Attachments, check_source, intact_path

File = str | PathLike[str] | Attachment
"""A path, from the workdir unless it is absolute, or a file of an earlier message."""


def check_count(files: Sequence[object]) -> None:
    """Refuse more files than one message may have."""
    if len(files) > MAX_FILES:
        raise TooLarge(
            f"The message has {len(files)} files, and the limit is {MAX_FILES}.",
            hint="Pack them into one archive, or send the rest in a later turn.",
        )


def check_sendable(workdir: Path, files: Sequence[File]) -> None:
    """Refuse, before a chat begins, files that are too many, too large or not there."""
    check_count(files)
    for file in files:
        if not isinstance(file, Attachment):
            check_source(workdir / file)


class ChatFiles:
    """The files of one chat."""

    def __init__(self, workdir: Path, chat_id: str, broker: BrokerClient) -> None:
        self._workdir = workdir
        self._broker = broker
        self.kept = Attachments(chat_folder(workdir, chat_id))
        self.outbox = Attachments(self.kept.folder / "outbox")

    def stage(self, file: File) -> Attachment:
        """Return a file's copy in the outbox, making it unless it is there."""
        if not isinstance(file, Attachment):
            check_link(self._workdir, Path(file))
            return self.outbox.add_file(self._workdir / file)
        if Path((staged := self.outbox.placed(file)).path).exists():
            return staged
        copy = self.outbox.add_file(intact_path(self.kept.placed(file)), file.name)
        return replace(copy, is_result=file.is_result)

    def propose(self, body: str, file: Attachment) -> tuple[str, tuple[Attachment, ...]]:
        """Return the text and the files that offer a staged file as the result.

        A short text goes as a block, which any peer can read and accept. A file of secrets keeps
        its name, by which the check knows it.
        """
        text = file.size < MAX_BODY_BYTES and envelope.as_plain_text(Path(file.path).read_bytes())
        if text and text.endswith("\n") and not (markers.question(text) or is_key_file(file.name)):
            whole = f"{body}\n\n{markers.fenced('result', text)}".lstrip("\n")
            if len(whole.encode()) <= MAX_BODY_BYTES and markers.read(whole).proposal == text:
                return whole, ()
        return body, (replace(file, is_result=True),)

    def seal(self, parcel: Parcel, channel: Channel) -> tuple[str, tuple[Attachment, ...]]:
        """Return the body to post, and the staged files that the broker must have before it."""
        if channel.has(Feature.FILES):
            body, parcel = envelope.seal(parcel, stores_files=True)
            if parcel.text_file:
                self.outbox.add_bytes(parcel.text_file.name, parcel.text.encode())
            return body, parcel.files
        if (size := sum(file.size for file in parcel.attachments)) > envelope.MAX_INSIDE_BYTES // 2:
            raise envelope.too_large_for_one_post(size)
        inside = {f.sha256: intact_path(self.outbox.placed(f)).read_bytes() for f in parcel.files}
        return envelope.seal(replace(parcel, inside=inside), stores_files=False)[0], ()

    def upload(self, files: Sequence[Attachment], token: str) -> None:
        """Give the broker each staged file, or the part of it that it lacks."""
        for file in files:
            path = Path(self.outbox.placed(file).path)
            transfer.upload(self._broker, token, file.sha256, path, self._progress(file))

    def receive(self, body: str, channel: Channel) -> Parcel:
        """Return what a body stands for, once each of its files is here."""
        parcel = envelope.unseal(body, stores_files=channel.has(Feature.FILES))
        if not parcel.files:
            return parcel
        try:
            with self._alone():
                for file in parcel.files:
                    self._obtain(self.kept.placed(file), parcel, channel.join_token)
        except (transfer.FileUnavailable, TooLarge) as error:
            return Parcel(f"[amp: a message did not arrive. {error.message} Ask for it again.]")
        if parcel.text_file:
            parcel = parcel.with_text(Path(self.kept.placed(parcel.text_file).path).read_bytes())
        return replace(parcel, attachments=tuple(map(self.kept.placed, parcel.attachments)))

    def _obtain(self, file: Attachment, parcel: Parcel, token: str) -> None:
        path = Path(file.path)
        if path.exists():
            # Another process, or an earlier message, brought it. Paths hold only part of a hash.
            if self.kept.has(file) and path.stat().st_size == file.size:
                return
            raise transfer.FileUnavailable(f"Another file is in the place of {_name(file)}.")
        if self.kept.take(file, self.outbox):
            return
        if self.kept.total_bytes() + file.size > MAX_CHAT_FILE_BYTES:
            raise TooLarge(f"{_name(file)} is over a chat's {MAX_CHAT_FILE_BYTES >> 30} GiB.")
        if (data := parcel.inside.get(file.sha256)) is not None:
            self.kept.add_bytes(file.name, data)
        else:
            progress = self._progress(file)
            transfer.download(self._broker, token, file.sha256, file.size, path, progress)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep two processes that poll one chat from writing one partial file."""
        self.kept.make_folder()
        with storage_errors(self.kept.folder), FileLock(self.kept.folder / ".lock"):
            yield

    def _progress(self, file: Attachment) -> transfer.Progress:
        return partial(self._broker.link.patience.progress, file.name, file.size)


def _name(file: Attachment) -> str:
    return repr(one_line(file.name, 60))
