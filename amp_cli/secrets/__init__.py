"""What counts as a secret, finding one, and hiding one: for chats, teams, tools and errors alike.

This stops accidents, and an agent that was talked into pasting a key. It cannot stop one that
encodes the key first.
"""

from amp_cli.secrets.finding import (
    REMOVED,
    find_secret,
    find_secret_in_file,
    redact,
    remove_secrets,
)
from amp_cli.secrets.keys import (
    CONTACT_PREFIX,
    CONTACT_SHAPE,
    CONTACT_VARIABLE,
    KEY_PREFIX,
    KEY_SHAPE,
    TOKEN_LENGTH,
    TOKEN_SHAPE,
    hide_keys,
    hide_tokens,
    is_broker_key,
    new_key,
)
from amp_cli.secrets.paths import Readable, is_key_file
from amp_cli.secrets.values import UUID_SHAPE, is_placeholder, is_stock, names_secret
from amp_cli.secrets.variables import Exported, exported_secrets, file_secrets, secret_values

__all__ = [
    "CONTACT_PREFIX",
    "CONTACT_SHAPE",
    "CONTACT_VARIABLE",
    "KEY_PREFIX",
    "KEY_SHAPE",
    "REMOVED",
    "TOKEN_LENGTH",
    "TOKEN_SHAPE",
    "UUID_SHAPE",
    "Exported",
    "Readable",
    "exported_secrets",
    "file_secrets",
    "find_secret",
    "find_secret_in_file",
    "hide_keys",
    "hide_tokens",
    "is_broker_key",
    "is_key_file",
    "is_placeholder",
    "is_stock",
    "names_secret",
    "new_key",
    "redact",
    "remove_secrets",
    "secret_values",
]
