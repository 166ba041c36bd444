"""What amp refuses: settings that cannot work, and text that may not leave. Nothing is edited."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from amp_cli.chat import results
from amp_cli.chat.schema import check_schema
from amp_cli.chat.store import Settings
from amp_cli.errors import HoldsSecret, Refused, TooLarge, UsageError
from amp_cli.protocol.envelope import MAX_TEXT_BYTES
from amp_cli.protocol.text import MAX_NESTING, MAX_OPEN_MARKERS, is_awkward, one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.protocol.wire import MAX_BODY_BYTES
from amp_cli.secrets import find_secret, find_secret_in_file, is_key_file

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.01, 60.0
MAX_NOTE_CHARS = 100_000
MAX_SECONDS = 365 * 86400


class LooksSecret(HoldsSecret):
    """The secret check's verdict, which unlike the agent's own key can be a false alarm."""

    hint = "Take it out."
    cli_hint = "Take it out. If it is a false alarm, add --allow-secrets."


class BreaksBroker(Refused):
    """The stock broker would store this Markdown, then freeze or fail on reading it."""

    code = "breaks_broker"


def check_settings(settings: Settings, workdir: Path) -> None:
    """Refuse now what would otherwise fail in the middle of a chat."""
    if not MIN_POLL_SECONDS <= settings.poll_seconds <= MAX_POLL_SECONDS:
        raise UsageError(
            f"The poll interval must be from {MIN_POLL_SECONDS:g} to {MAX_POLL_SECONDS:g} seconds.",
            hint="The protocol's is 5.",
        )
    if not all(0 <= one <= MAX_SECONDS for one in (settings.retry_seconds, settings.turn_seconds)):
        raise UsageError("A time must be from 0 seconds to a year.", hint="Give it in seconds.")
    try:
        msgspec.json.encode(settings)
    except UnicodeError as error:
        raise UsageError("An option is not valid Unicode.", hint="Give it as UTF-8.") from error
    if settings.result_file is not None:
        results.check_destination(workdir, settings.result_file)
    if settings.schema is not None:
        check_schema(settings.schema)


def check_text(
    what: str, text: str, secrets: Mapping[str, str], key: str, *, allow_secrets: bool
) -> None:
    """Refuse text that is blank, not Unicode, too large, or holds a secret.

    Our own key is never a false alarm, so `allow_secrets` does not cover it.
    """
    size = check_unicode(what, text)
    if not text.strip():
        raise UsageError(f"The {what} is empty.", hint="Write something to send.")
    if size > (limit := MAX_TEXT_BYTES if what in ("message", "question") else MAX_BODY_BYTES):
        raise TooLarge(
            f"The {what} is {size:,} bytes, and the limit is {limit:,}.",
            hint="Shorten it, or attach the rest as a file.",
        )
    if key and key in text:
        raise HoldsSecret(f"The {what} holds this agent's key.", hint="Take the key out.")
    if not allow_secrets and (found := find_secret(text, secrets)):
        raise LooksSecret(f"The {what} holds {found}.")


def check_note(text: str) -> None:
    """Refuse a note that says nothing, or would crowd out the rest of every later prompt."""
    check_unicode("note", text)
    if not text.strip():
        raise UsageError("The note is empty.", hint="Write what your agent should know.")
    if len(text) > MAX_NOTE_CHARS:
        raise TooLarge(
            f"The note is over {MAX_NOTE_CHARS:,} characters.",
            hint="Shorten it, or share it as a context file.",
            cli_hint="Shorten it, or share it with `amp resume --context FILE`.",
        )


def check_unicode(what: str, text: str) -> int:
    """Return a text's size in UTF-8, or refuse it if it has none."""
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        raise UsageError(f"The {what} is not valid Unicode.", hint="Send it as UTF-8.") from error


def check_file(
    file: Attachment, secrets: Mapping[str, str], key: str, *, allow_secrets: bool
) -> None:
    """Refuse a file that holds a secret, has one in its name, or is named like a file of them."""
    check_text("file name", f"({file.name})", secrets, key, allow_secrets=allow_secrets)
    path, what = Path(file.path), f"The file {one_line(file.name)}"
    found = None if allow_secrets else find_secret_in_file(path, secrets)
    if (found or allow_secrets) and _holds(path, key.encode()):
        raise HoldsSecret(f"{what} holds this agent's key.", hint="Take the key out.")
    if found:
        raise LooksSecret(f"{what} holds {found}.")
    check_file_name(file.name, allow_secrets=allow_secrets)


def check_file_name(name: str, *, allow_secrets: bool) -> None:
    """Refuse a key file, whose passwords may have no shape at all."""
    if is_key_file(name) and not allow_secrets:
        raise LooksSecret(f"The file {one_line(name)} is of a kind that holds secrets.")


def _holds(path: Path, wanted: bytes) -> bool:
    with path.open("rb") as file:
        data = b""
        while block := file.read(1 << 20):
            if wanted in (data := data[-len(wanted) :] + block):
                return True
    return False


def check_for_stock_broker(body: str) -> None:
    """Refuse Markdown that would take the stock broker down for everyone on it."""
    if is_awkward(body):
        raise BreaksBroker(
            "The message has Markdown that freezes or breaks this broker.",
            hint=f"Nest fewer than {MAX_NESTING} lists or quotes, and leave fewer than "
            f"{MAX_OPEN_MARKERS} backticks or square brackets open.",
        )
