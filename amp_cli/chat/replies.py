"""Turning what a runtime wrote into a message: its markers, the files that it names, its edits.

A slip that has one clear meaning is mended. Any other is refused, and goes back to the runtime.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from amp_cli.chat import results
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.files import File, check_count
from amp_cli.chat.store import Draft
from amp_cli.errors import Refused, UsageError
from amp_cli.protocol import markers, transcript
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Message
from amp_cli.secrets import Readable

_NAMES_FILE = r"(?i)[-*_`\s]*\[\[(attach|propose):? +(.{1,1000}?)\]\][*_`.\s]*"
_MENTIONS_FILE = r"(?i)\[\[(?:attach|propose):? [^]]{1,1000}\]\]"
_ENDING = r"(?i)(?:\A|\n|(?<=[.!。！])) {0,3}[*_`]{0,3}\[\[(done|agree)\]\][*_`.!]{0,4}\Z"
_EDIT = r"(?ms)^(<{5,9}) ?SEARCH[ \t\r]*\n(.*?)^>{5,9} ?REPLACE[ \t\r]*\n"
_EDIT_FORM = (
    "Each edit is the lines `<<<<<<< SEARCH`, the old text, `=======`, the new text and "
    "`>>>>>>> REPLACE`."
)
_INSIDE_WORD = r"(?a)(?<=\w)\w|(?<=\d)\.\d"


class BadReply(Refused):
    """A reply's markers, files or edits cannot be followed."""

    code = "bad_reply"


def resolve(chat: Conversation, draft: Draft, messages: list[Message], *, tools: str) -> Draft:
    """Return a draft with all that its text asks for done. Resolving it again changes nothing.

    `tools` says what its author may read: `none`, `read` (the workdir) or `any`.
    """
    body, files = draft.body, list(draft.attachments)
    offered: list[transcript.Attachment] = []
    if "[[" in body or "attach" in body.lower():
        body, named = take_files(body)
        check_count([*files, *named])
        for verb, name, content in named:
            if content is None:
                file = _stage(chat, _find(chat, name, tools))
            else:
                file = chat.files.outbox.add_bytes(name, content.encode())
            (offered if verb == "propose" else files).append(file)
    body, done = _mend_ending(body)
    proposes = markers.read(body).proposal is not None or any(file.is_result for file in files)
    if edits := [block for block in markers.blocks(body) if block.words[:1] == ["revise"]]:
        # The edits are what a reader sees, so they decide, also after a reviewer has changed them.
        revised, written = _revised(chat, edits, messages), markers.read(body).proposal
        if any(file.sha256 != revised.sha256 for file in offered) or (
            written is not None and written.encode() != Path(revised.path).read_bytes()
        ):
            raise BadReply(
                "Its edits and its result are two different proposals.",
                hint="Send only the edits, which change the latest proposal, or only a result.",
            )
        files = [file for file in files if not file.is_result]
        offered = [revised] if written is None else []
    for file in offered:
        body, more = chat.files.propose(body, file)
        files += more
    # Closing would leave the peer no turn in which to accept.
    needs_answer = (proposes or offered) and (chat.settings.result_file or offered or files)
    done = (done or draft.done) and not needs_answer
    return replace(draft, body=body, attachments=tuple(dict.fromkeys(files)), done=done)


def take_files(text: str) -> tuple[str, list[tuple[str, str, str | None]]]:
    """Return the text without its file lines and blocks, and each one's verb, name and content."""
    lines: list[str | None] = list(text.split("\n"))
    named: dict[int, tuple[str, str, str | None]] = {}
    prose = set(range(len(lines)))
    for block in (found := list(markers.blocks(text))):
        prose -= set(block.lines)
        if block.words[:1] == ["attach"] and len(block.words) > 1:
            if not block.closed or markers.could_end_later(block, found):
                raise BadReply("An attached block has no clear end.", hint=markers.LONGER_FENCE)
            name = block.label.strip()[len("attach") :].strip(" :\"'")
            named[block.lines.start] = "attach", Path(name).name, block.content
        elif line := re.fullmatch(_NAMES_FILE, block.content):
            named[block.lines.start] = line[1].lower(), line[2], None
        else:
            continue
        lines[block.lines.start : block.lines.stop] = [None] * len(block.lines)
    for number in prose:
        if line := re.fullmatch(_NAMES_FILE, lines[number] or ""):
            named[number], lines[number] = (line[1].lower(), line[2], None), None
        elif re.search(_MENTIONS_FILE, re.sub(r"`[^`]*`", "", lines[number] or "")):
            raise BadReply(
                "A file marker stands inside a sentence.",
                hint="To send the file, put the marker alone on a line. If not, leave it out.",
            )
    body = "\n".join(line for line in lines if line is not None).strip("\n") if named else text
    return body, [named[number] for number in sorted(named)]


def _mend_ending(text: str) -> tuple[str, bool]:
    """Read `Fine. [[agree]]`, `**[[done]]**` and the like as the markers that they are."""
    body, found = text.rstrip(), set[str]()
    while ending := re.compile(_ENDING).search(body, max(0, len(body) - 30)):
        rest = body[: ending.start()].rstrip()
        if markers.leads_in(rest) or not all(block.closed for block in markers.blocks(rest)):
            break
        found.add(ending[1].lower())
        body = rest
    if any(markers.marker_use(body, "done")):
        raise BadReply(
            "It is not clear whether [[done]] is meant to end the chat.",
            hint="To end it, put that alone on the last line, outside any code. "
            "If not, leave it out.",
        )
    if not found or (found == {"agree"} and markers.read(text).agrees):
        return text, False
    return f"{body}\n{markers.AGREE}".lstrip("\n") if "agree" in found else body, "done" in found


def _find(chat: Conversation, name: str, tools: str) -> File:
    """Return the file that a reply means, if its author may read it."""
    name, root = name.strip("`'\" "), chat.workdir.path
    written = os.path.abspath(root / name)  # noqa: PTH100 (it follows no link)
    shared = chat.settings.context
    for given in shared:
        if written == os.path.abspath(root / given):  # noqa: PTH100
            return given
    if len(same_name := [given for given in shared if Path(given).name == name]) == 1:
        return same_name[0]
    is_there = tools != "none" and "\0" not in name and os.path.isfile(written)  # noqa: PTH113
    if is_there and (tools == "any" or Readable(root).allows(Path(name))):
        return written
    for file in (*chat.first_files, *chat.attachments()):
        if name in (file.name, file.path):
            return replace(file, is_result=False)
    also = "" if tools == "none" else "the workdir's files that are neither ignored nor secret, "
    raise BadReply(
        f"{one_line(name, 100)!r} is not a file that can be sent.",
        hint=f"A reply can name {also}the files of this chat, and those that the owner shared"
        f" ({', '.join(shared) or 'none'}). To make one, write a block marked `attach NAME`.",
    )


def _stage(chat: Conversation, file: File) -> transcript.Attachment:
    try:
        return chat.files.stage(file)
    except UsageError as error:
        raise BadReply(error.message, hint="Send the message without that file.") from error


def _revised(
    chat: Conversation, edits: list[markers.Block], messages: list[Message]
) -> transcript.Attachment:
    """Apply a reply's edits to the latest proposal."""
    base = transcript.latest_proposal(messages)
    if base is None or (text := results.text_of(base)) is None:
        raise BadReply("No text has been proposed yet to revise.", hint="Propose the whole result.")
    crlf = "\r\n" in text and "\n" not in text.replace("\r\n", "")
    for pair in chain.from_iterable(map(_pairs, edits)):
        old, new = (re.sub(r"\r?\n", "\r\n", part) if crlf else part for part in pair)
        if not (places := _places(old, text)):  # part of a line, or a last one with no line break
            old, new = old.rstrip("\r\n"), new.rstrip("\r\n")
            places = _places(old, text)
        if len(places) != 1:
            raise BadReply(
                f"The SEARCH text {one_line(old, 60)!r} is in the proposal {len(places)} times.",
                hint="Copy it exactly, with enough lines around it to be there just once.",
            )
        text = text[: places[0]] + new + text[places[0] + len(old) :]
    return chat.files.outbox.add_bytes(base.file.name if base.file else "result", text.encode())


def _pairs(block: markers.Block) -> Iterator[list[str]]:
    """Yield the old and the new text of each edit in a block."""
    edits = re.findall(_EDIT, block.content) if block.closed else []
    if not edits or re.sub(_EDIT, "", block.content).strip():
        raise BadReply(
            "A revise block has text outside its edits, or no clear end.",
            hint=f"{_EDIT_FORM} {markers.LONGER_FENCE}",
        )
    for opening, edit in edits:
        # A heading's underline looks like the divider. Only its length can tell them apart.
        if len(pair := re.split(r"(?m)^={5,9}[ \t\r]*\n", edit)) > 2:
            pair = re.split(rf"(?m)^={{{len(opening)}}}[ \t\r]*\n", edit)
        if len(pair) != 2 or re.search(r"(?m)^<{5,9} ?SEARCH", edit):
            raise BadReply(
                "It is not clear where an edit's old text ends and its new text begins.",
                hint=f"{_EDIT_FORM} Leave other such lines out, or propose the whole result.",
            )
        yield pair


def _places(old: str, text: str) -> list[int]:
    """Return where a text stands without cutting a word or a number: `10` is not in `100`."""
    places, start = [], -1
    while old and (start := text.find(old, start + 1)) >= 0:
        if not any(re.compile(_INSIDE_WORD).match(text, at) for at in (start, start + len(old))):
            places.append(start)
    return places
