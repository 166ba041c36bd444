"""The user's side of a result: it is clear, fits their schema, and lands whole in their file."""

import filecmp
import io
import os
import shutil
from itertools import count
from pathlib import Path
from typing import BinaryIO

from amp_cli.atomic import write_file
from amp_cli.chat.schema import Schema, mismatch
from amp_cli.database import storage_errors
from amp_cli.errors import Refused, UsageError
from amp_cli.protocol import markers, transcript
from amp_cli.protocol.transcript import Message, Proposal
from amp_cli.workdir.attachments import intact_path
from amp_cli.workdir.folders import STATE_FOLDER

MAX_CHECKED_BYTES = 16 << 20


class Ambiguous(Refused):
    """The message could be read in more than one way, or accepts what nobody proposed."""

    code = "ambiguous"


class InvalidResult(Refused):
    """The message proposes or accepts a result that does not fit the schema."""

    code = "invalid_result"
    advice = ""  # for our own model, so it quotes nothing of the peer's


def open_result(proposal: Proposal) -> BinaryIO:
    """Open a proposal's exact bytes."""
    if proposal.file:
        return intact_path(proposal.file).open("rb")
    return io.BytesIO((proposal.text or "").encode())


def text_of(proposal: Proposal, limit: int = MAX_CHECKED_BYTES) -> str | None:
    """Return a proposal as text, unless it is a file that is not UTF-8 or is over the limit."""
    if proposal.file is None or proposal.file.size > limit:
        return proposal.text
    try:
        return intact_path(proposal.file).read_bytes().decode()
    except UnicodeDecodeError:
        return None


def unfit(proposal: Proposal, schema: Schema | None) -> str | None:
    """Say why a proposal does not fit the schema, if there is one and it does not."""
    if schema is None:
        return None
    if (text := text_of(proposal)) is None:
        return f"it is not UTF-8 text of at most {MAX_CHECKED_BYTES >> 20} MiB"
    return mismatch(text.removeprefix("\ufeff"), schema)


def check_message(message: Message, offer: Proposal | None, schema: Schema | None) -> None:
    """Refuse a message that is ambiguous, or that proposes or accepts an invalid result."""
    reading = markers.read(message.body)
    if flaw := transcript.flaw(message):
        raise Ambiguous("The message is ambiguous about the result.", hint=flaw)
    proposal = transcript.proposal(message)
    if reading.agrees and offer is None:
        raise Ambiguous(
            f"The message ends in {markers.AGREE}, but the peer's turn proposed no result.",
            hint="Only a result block or file in the peer's latest turn can be accepted. "
            "Propose the result yourself, or leave the marker out.",
        )
    if reading.might_agree and offer and not proposal:
        raise Ambiguous(
            f"It is not clear whether the message's {markers.AGREE} accepts the result.",
            hint="To accept, put it alone on the last line, outside code. If not, leave it out.",
        )
    if reading.agrees and offer and offer.file:
        intact_path(offer.file)  # else what was read is not what would be agreed
    if (chosen := offer if reading.agrees else proposal) and (why := unfit(chosen, schema)):
        error = InvalidResult(
            f"The result that this {'accepts' if reading.agrees else 'proposes'} does not fit the "
            f"schema: {why}.",
            hint="Propose a result that fits.",
        )
        error.advice = f"The result does not fit the schema{'' if reading.agrees else f': {why}'}."
        raise error


def check_destination(workdir: Path, name: str) -> Path:
    """Return the file that a result goes to. A link in the workdir may be a stranger's."""
    path = Path(os.path.abspath(workdir / name))  # noqa: PTH100 (it follows no link)
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UsageError(
            f"The result cannot be written to {path}.",
            hint="Name a file in a folder that exists and is writable.",
            cli_hint="Give --result a file in a folder that exists and is writable.",
        )
    if path.is_relative_to(workdir):
        linked = path.is_symlink() or not path.parent.resolve().is_relative_to(workdir.resolve())
    else:
        linked = path.is_symlink() and not _is_stream(path)  # such as /dev/stdout
    if linked:
        raise UsageError(
            f"{path} leads through a link, and amp writes no result through one.",
            hint="Remove the link, or name the file that it leads to.",
        )
    return path


def write(workdir: Path, chat_id: str, name: str, proposal: Proposal) -> Path | None:
    """Put a result in the user's file in one step. Return where its old content is kept, if any."""
    path = check_destination(workdir, name)
    with storage_errors(path), open_result(proposal) as source:
        if _is_stream(path):
            with path.open("wb") as stream:
                shutil.copyfileobj(source, stream)
            return None
        kept = _keep_old(path, _replaced_folder(workdir, chat_id), proposal)
        write_file(path, source)
    return kept


def replaced(workdir: Path, chat_id: str) -> list[str]:
    """Return the files that hold what a chat's result replaced."""
    return sorted(map(str, _replaced_folder(workdir, chat_id).glob("[0-9]*")))


def _keep_old(path: Path, folder: Path, proposal: Proposal) -> Path | None:
    import hashlib

    if not path.exists():
        return None
    with path.open("rb") as old:
        if hashlib.file_digest(old, "sha256").hexdigest() == proposal.sha256:
            return None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        places = (folder / f"{number}-{path.name[-200:]}" for number in count(1))
        kept = next(one for one in places if not one.exists() or filecmp.cmp(one, path, False))
        old.seek(0)
        write_file(kept, old, private=True)
    return kept


def _replaced_folder(workdir: Path, chat_id: str) -> Path:
    return workdir / STATE_FOLDER / "replaced" / chat_id  # the user's own, so no chat's to erase


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()  # a device or a pipe cannot be replaced
