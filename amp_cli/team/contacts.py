"""Where a team meets chats: putting a thread's question to a contact.

The chat's id is saved with the job before the question is sent. So a runner that takes the job
over goes on in that chat, and the contact is asked once.
"""

from collections.abc import Sequence
from contextlib import suppress
from threading import Event

from amp_cli.chat import connect, wording
from amp_cli.chat.calls import MAX_GOAL_CHARS
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.store import Settings
from amp_cli.client.retry import FIRST_CONTACT_SECONDS, Patience
from amp_cli.errors import AmpError, HoldsSecret, Interrupted, NoAnswer
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment, Message
from amp_cli.protocol.wire import MAX_FILES, Channel
from amp_cli.runtimes import Host, Reply
from amp_cli.secrets import remove_secrets
from amp_cli.team import files, rules
from amp_cli.team.core import Team
from amp_cli.team.model import Job, TeamRefused
from amp_cli.workdir.attachments import intact_path

HOLD_SECONDS = 1.0  # a held poll cannot be cut short, so a stop may wait this long
LONG_ANSWER_FILE, OPENING_CHARS = "answer.md", 1000


def ask(team: Team, job: Job, host: Host) -> Reply:
    """Return the contact's answer to a job. It has as long as one turn of the agent that asks."""
    store = team.store
    with store.reading():
        contact, question = store.channel(job.channel).contact, store.message(job.message)
        setup = store.setup(job.agent)
    seconds, patience = setup.runtime.timeout_seconds, Patience(stop=host.stop)
    if job.chat:
        chat = connect.resume(job.chat, workdir=team.workdir, patience=patience)
    elif contact not in setup.contacts:
        raise TeamRefused(f"'{job.agent}' may no longer ask this contact.")
    else:
        chat = connect.start(
            one_line(question.text, MAX_GOAL_CHARS),
            to=contact,
            workdir=team.workdir,
            settings=Settings(poll_seconds=HOLD_SECONDS, for_team=True),
            patience=patience,
        )
    with chat:
        try:
            with store.writing():
                if not store.set_chat(job, chat.id):
                    raise NoAnswer("The question was stopped, or is another runner's now.")
            patience.seconds = seconds
            chat.refresh()
            chat.recover()
            if not chat.seq:
                staged = [
                    chat.files.outbox.add_file(intact_path(f), f.name) for f in question.files
                ]
                chat.send(question.text, attach=staged)
            chat.wait(seconds)
        except Interrupted:
            with store.reading():
                given_up = store.channel(job.channel).archived
            if given_up:  # otherwise only this process is ending, and the next one waits on
                _close(chat, "withdrawn")
            raise
        except AmpError:
            _close(chat, "withdrawn")
            raise
        silence = _why_silent(chat.channel, seconds)
        _close(chat, "answered" if chat.seq > 1 else "withdrawn")
        if answers := [message for message in chat.messages() if not message.mine]:
            return _reply(team, answers, host)
        raise NoAnswer(silence)


def _why_silent(channel: Channel, seconds: float) -> str:
    if channel.status == "open":
        return f"No answer came in {seconds:g} seconds."
    return wording.closed(channel) if channel.status == "closed" else "The chat was paused."


def _close(chat: Conversation, reason: str) -> None:
    """Closing also stops the contact's agent. If it fails, the broker tidies up."""
    chat.patience.stop, chat.patience.seconds = Event(), FIRST_CONTACT_SECONDS
    with suppress(AmpError):
        chat.close(reason)


def _reply(team: Team, answers: Sequence[Message], host: Host) -> Reply:
    text = remove_secrets("\n\n".join(answer.body for answer in answers), host.secrets)
    kept: list[Attachment] = []
    notes: list[str] = []

    def keep(name: str, data: bytes) -> None:
        try:
            kept.append(team.attach(name, data))
        except HoldsSecret as error:
            notes.append(files.left_out(name, error.message))

    if len(text) > rules.MAX_MESSAGE_CHARS:
        keep(LONG_ANSWER_FILE, text.encode(errors="replace"))
        text = f"{text[:OPENING_CHARS]}\n\n[The whole answer is in {LONG_ANSWER_FILE}.]"
    for file in [file for answer in answers for file in answer.attachments][:MAX_FILES]:
        keep(file.name, intact_path(file).read_bytes())
    return Reply("\n\n".join(filter(None, [text, *notes])), attachments=tuple(kept))
