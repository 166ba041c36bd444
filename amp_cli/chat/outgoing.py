"""What a chat may send, and the form that it takes. Nothing here is saved or posted."""

from collections.abc import Mapping, Sequence

from amp_cli.chat import checks, results
from amp_cli.chat.files import ChatFiles, File, check_count
from amp_cli.chat.store import Draft, SavedChat
from amp_cli.protocol import markers, transcript
from amp_cli.protocol.envelope import Parcel
from amp_cli.protocol.transcript import Attachment, Carriage, Message
from amp_cli.protocol.wire import Feature


class Outgoing:
    """Composes, checks and seals one chat's messages. `recent` is the end of its transcript."""

    def __init__(
        self, chat: SavedChat, files: ChatFiles, secrets: Mapping[str, str], key: str
    ) -> None:
        self._chat = chat
        self._files = files
        self._secrets = secrets
        self._key = key
        self._cleared: set[str] = set()  # the files that have passed the secret check

    def compose(
        self, body: str, attach: Sequence[File], propose: File | None, *, agree: bool, done: bool
    ) -> tuple[str, tuple[Attachment, ...]]:
        """Return the text and the staged files that say all this."""
        check_count(attach)
        checks.check_unicode("message", body)
        files = tuple(map(self._files.stage, attach))
        if propose is not None:
            if done:
                raise results.Ambiguous(
                    "A proposal cannot also end the chat: the peer needs a turn to accept it.",
                    hint="Propose it, and wait.",
                )
            body, offered = self._files.propose(body, self._files.stage(propose))
            files += offered
        if agree and not markers.read(body).agrees:
            body = f"{body.rstrip()}\n{markers.AGREE}".lstrip("\n")
            if not markers.read(body).agrees:
                raise results.Ambiguous(
                    "The text leaves it unclear whether the message accepts the result.",
                    hint=markers.read(body).flaw or "Close the fence that it leaves open.",
                )
        return body, files

    def check_text(self, what: str, text: str, *, allow_secrets: bool) -> None:
        """Refuse a text that may not leave."""
        checks.check_text(what, text, self._secrets, self._key, allow_secrets=allow_secrets)

    def check_files(self, files: Sequence[Attachment], *, allow_secrets: bool) -> None:
        """Refuse files that may not leave."""
        check_count(files)
        for file in map(self._files.stage, files):
            if file.path not in self._cleared:
                checks.check_file(file, self._secrets, self._key, allow_secrets=allow_secrets)
                if not allow_secrets:
                    self._cleared.add(file.path)

    def check_content(self, draft: Draft, *, allow_secrets: bool) -> None:
        """Refuse a draft that could go at no point in the chat."""
        if draft.body.strip() or not draft.attachments:
            self.check_text("message", draft.body, allow_secrets=allow_secrets)
        self.check_files(draft.attachments, allow_secrets=allow_secrets)

    def check_in_context(self, draft: Draft, recent: Sequence[Message]) -> None:
        """Refuse a draft that cannot follow these messages, or that the broker cannot carry."""
        channel, seat = self._chat.channel, self._chat.seat.number
        files = tuple(map(self._files.outbox.placed, draft.attachments))
        message = Message(0, "", True, draft.body, seat, None, files)
        results.check_message(message, transcript.offer(recent, seat), self._chat.settings.schema)
        if not channel.has(Feature.FILES):
            body, _ = self.seal(draft, recent)
            if not channel.has(Feature.SAFE_MARKDOWN):
                checks.check_for_stock_broker(body)

    def seal(self, draft: Draft, recent: Sequence[Message]) -> tuple[str, tuple[Attachment, ...]]:
        """Return the body to post, and the files that the broker must have before it."""
        channel, agrees = self._chat.channel, markers.read(draft.body).agrees
        offer = transcript.offer(recent, self._chat.seat.number) if agrees else None
        receipt = offer.sha256 if offer and offer.needs_receipt else None
        # Where the broker cannot refuse a late copy, the reader must be able to tell one from a
        # later turn that happens to say the same.
        twice = not channel.has(Feature.EXACTLY_ONCE) and (
            draft.tries == "lost"
            or any(
                one.mine and one.carriage.resent_after is not None and one.body == draft.body
                for one in recent
            )
        )
        carriage = Carriage(receipt=receipt, resent_after=draft.answers_seq if twice else None)
        return self._files.seal(Parcel(draft.body, draft.attachments, carriage), channel)
