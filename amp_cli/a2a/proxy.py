"""An A2A agent's seat on the built-in broker.

It is no Conversation, since what a peer says must arrive as it is, whatever our checks make of it.
"""

import hashlib
from dataclasses import dataclass

from msgspec.structs import replace

from amp_cli.broker.records import ChannelState, KeyHolder
from amp_cli.broker.services import Services
from amp_cli.errors import TooLarge
from amp_cli.protocol import envelope, markers, transcript
from amp_cli.protocol.envelope import MAX_TEXT_BYTES, Parcel
from amp_cli.protocol.transcript import Attachment, Carriage, Message
from amp_cli.protocol.wire import MAX_FILE_BYTES, MAX_FILES, NewMessage
from amp_cli.workdir.attachments import shortened

MAX_MESSAGE_BYTES = MAX_FILE_BYTES  # of all its files, which A2A carries inside the JSON
MAX_JSON_BYTES = 3 * MAX_MESSAGE_BYTES  # in base64, and a task may show them twice


@dataclass(frozen=True)
class File:
    """A file with its bytes."""

    name: str
    data: bytes
    is_result: bool = False


@dataclass(frozen=True)
class Content:
    """What one message holds."""

    text: str = ""
    files: tuple[File, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.text.strip() or self.files)

    def check_size(self) -> None:
        """Refuse more than one message may carry."""
        size = sum(len(file.data) for file in self.files)
        too_long = len(self.text.encode()) > MAX_TEXT_BYTES
        if too_long or len(self.files) > MAX_FILES or size > MAX_MESSAGE_BYTES:
            raise TooLarge(
                f"Over A2A a message may have {MAX_TEXT_BYTES >> 20} MiB of text, and "
                f"{MAX_FILES} files of {MAX_MESSAGE_BYTES >> 20} MiB in all.",
                hint="Send less at a time.",
            )


class ProxySeat:
    """Reads and speaks for the member at `position` of one channel."""

    def __init__(self, broker: Services, token: str, position: int) -> None:
        self._broker = broker
        self.token = token
        self._position = position
        channel = broker.channels.store.find(token)
        assert channel
        seat = channel.seats[position]
        self._member = KeyHolder(seat.agent_id, seat.owner, seat.address)

    def channel(self) -> ChannelState:
        """Return the channel as it is now."""
        return self._broker.channels.as_member(self._member, self.token)[0]

    def messages(self, channel: ChannelState, after: int) -> list[Message]:
        """Return the messages above a seq. Their files stay on the broker."""
        found = []
        for part in self._broker.channels.store.messages(
            channel, max(0, after), channel.turn_count
        ):
            for row in part:
                parcel, mine = self.unseal(channel, row.body), row.position == self._position
                rest = (row.position, None, parcel.attachments, parcel.carriage)
                found.append(Message(row.seq, "", mine, parcel.text, *rest))
        return found

    def unseal(self, channel: ChannelState, body: str) -> Parcel:
        """Return what a body stands for."""
        parcel = envelope.unseal(body, stores_files=True)
        long_text = parcel.text_file
        return parcel.with_text(self.file(channel, long_text).data) if long_text else parcel

    def file(self, channel: ChannelState, file: Attachment) -> File:
        """Return a file of the channel."""
        files = self._broker.files
        data = b"".join(files.read(files.find(channel, file.sha256), 0, file.size))
        return File(file.name, data, file.is_result)

    def prepare(self, content: Content, close_reason: str | None = None) -> NewMessage:
        """Store a message's files, and return its post. Call it outside a transaction."""
        content.check_size()
        channel, contents, attachments = self.channel(), {}, []
        for file in content.files:
            contents[digest := hashlib.sha256(file.data).hexdigest()] = file.data
            name = shortened(file.name)
            attachments.append(Attachment(name, len(file.data), digest, "", file.is_result))
        parcel = Parcel(content.text, tuple(attachments))
        if markers.read(content.text).agrees:
            earlier = self.messages(channel, channel.turn_count - 1)
            offer = transcript.offer(earlier, self._position)
            if offer and not any(file.is_result for file in content.files):
                close_reason = "agreed"
                if offer.needs_receipt:  # it was handed every byte
                    parcel = replace(parcel, carriage=Carriage(receipt=offer.sha256))
        body, parcel = envelope.seal(parcel, stores_files=True)
        if parcel.text_file:
            contents[parcel.text_file.sha256] = content.text.encode()
        for digest, data in contents.items():
            self._broker.files.receive(self._member, self.token, digest, len(data), 0, data)
        return NewMessage(
            agent_id=self._member.agent_id,
            body=body,
            files=tuple(contents),
            answers_seq=channel.turn_count,
            close_reason=close_reason,
        )

    def post(self, post: NewMessage) -> int:
        """Store a prepared message, and return its seq."""
        return self._broker.channels.post(self._member, self.token, post).seq

    def close(self, reason: str) -> None:
        """Close the chat."""
        self._broker.channels.close(self._member, self.token, reason)
