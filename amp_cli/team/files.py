"""Taking a file into the team. Any agent can be shown it, so its copy holds no secret."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from amp_cli.errors import AmpError, ConfigError, HoldsSecret
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.protocol.wire import MAX_FILES
from amp_cli.secrets import Readable, find_secret, find_secret_in_file, remove_secrets
from amp_cli.team import rules
from amp_cli.workdir.attachments import Attachments, check_source
from amp_cli.workdir.textfile import decode_file


def keep(copies: Attachments, name: str, data: bytes, secrets: Mapping[str, str]) -> Attachment:
    """Copy a file. A text loses its secrets, and any other file that has one is refused."""
    name = one_line(remove_secrets(name, secrets.values()))
    if not (found := find_secret_in_file(data, secrets)):
        return copies.add_bytes(name, data)
    with suppress(ConfigError):
        text = decode_file(data, name)
        clean = remove_secrets(text, secrets.values())
        if clean != text and not find_secret(clean, secrets):
            return copies.add_bytes(name, clean.encode(errors="replace"))
    raise HoldsSecret(f"The file {name} holds {found}.", hint="Take it out.")


def from_reply(
    reply: str,
    seen: Sequence[Attachment],
    readable: Path | None,
    attach: Callable[[str, bytes], Attachment],
) -> tuple[str, tuple[Attachment, ...]]:
    """Return a reply without its `attach` lines and blocks, and the files that they mean.

    A name is a file in the folder `readable`, or else one of those `seen`, newest first. A reply
    is not sent back to its author as in a chat, so what cannot be followed stays in the text.
    """
    from amp_cli.chat.replies import BadReply, take_files

    try:
        text, named = take_files(reply)
    except BadReply:
        return reply, ()
    if len(named) > MAX_FILES:
        return reply, ()
    kept, notes = [], []
    for _, written, content in named:
        name = written.strip("`'\" ")
        try:
            if content is not None:
                kept.append(attach(name, content.encode(errors="replace")))
            elif readable and _may_read(readable, name):
                check_source(path := readable / name)
                kept.append(attach(path.name, path.read_bytes()))
            else:
                kept += rules.named_files([name], seen)
        except AmpError as error:
            notes.append(left_out(name, error.message))
    return "\n\n".join(filter(None, [text, *notes])), tuple(dict.fromkeys(kept))


def _may_read(folder: Path, name: str) -> bool:
    is_plain = "\0" not in name and Readable(folder).allows(Path(name))
    return is_plain and os.path.isfile(folder / name)  # noqa: PTH113 (Path's can raise)


def left_out(name: str, why: str) -> str:
    """Return the line that stands in a message for a file that could not be kept."""
    return f"[Not attached: {one_line(name)}. {why}]"
