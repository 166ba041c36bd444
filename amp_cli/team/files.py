"""Taking a file into the team. Any agent can be shown it, so its copy holds no secret."""

from collections.abc import Mapping
from contextlib import suppress

from amp_cli.errors import ConfigError, HoldsSecret
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.secrets import find_secret, find_secret_in_file, remove_secrets
from amp_cli.workdir.attachments import Attachments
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


def left_out(name: str, why: str) -> str:
    """Return the line that stands in a message for a file that could not be kept."""
    return f"[Not attached: {one_line(name)}. {why}]"
