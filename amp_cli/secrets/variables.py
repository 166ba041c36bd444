"""Which values of a .env, the environment or a settings file are secrets, to be known by heart."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from urllib.parse import unquote

from amp_cli.secrets.keys import CONTACT_PREFIX, CONTACT_SHAPE, CONTACT_VARIABLE, is_broker_key
from amp_cli.secrets.paths import is_private_name
from amp_cli.secrets.shapes import shaped_secrets
from amp_cli.secrets.values import (
    is_ordinary_word,
    is_placeholder,
    is_published,
    is_random,
    is_stock,
    mentions_secret,
    names_public,
    names_secret,
    words_of,
)

MIN_SECRET_CHARS = 6


# Inside a value: the login of a URL or a DSN, and the fields of a query or a connection string.
_URL_LOGIN = r"://([^\s/:@]*):(?!\d+[/?])(\S{1,200})@(?!sha256:)[\w\[]"
_DSN_LOGIN = r"^(\w+)[:/](\S{1,200})@(?!sha256:)[\w.-]+[:/(]"
_FIELD = (
    r"""(?<![\w-])([\w-]{1,60})["']?\s?[=:]\s?(?:"([^"]*)"|'([^']*)'|\{([^{}"]*)\}|([^\s;&,"]+))"""
)
_LINE = r"""(?m)^[\s#-]{0,40}(?:export |set )?["']?([\w.-]{1,80})["']?[ \t]*[=:][ \t]*(.+)"""


class Exported(str):
    """A secret of the user's shell. It must not leave, but their own programs still inherit it."""


def secret_values(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield a label and the value of each secret. Ports, names, ids and plain URLs are not."""
    names = {v for name, v in variables.items() if names_public(name) and not names_secret(name)}
    for name, value in variables.items():
        if _is_secret(name, value):
            if not is_ordinary_word(value) and (value not in names or is_random(value)):
                yield name, value
            elif value not in names:  # honest text may use the word, but not in this way
                yield name, f"{name}={value}"
        yield from _inner_secrets(name, value)
        if CONTACT_PREFIX in value:
            yield from ((name, secret) for secret in re.findall(CONTACT_SHAPE, value))
        elif name.startswith(CONTACT_VARIABLE):  # an A2A agent's URL, and then its token
            yield from ((name, token) for token in value.split()[1:][-1:] if _protects(token))


def exported_secrets(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Do as `secret_values` for a shell's variables, which are full of random session ids."""
    for name, value in environment.items():
        if is_broker_key(value) or CONTACT_PREFIX in value or name.startswith(CONTACT_VARIABLE):
            yield from secret_values({name: value})
        elif name not in ("PWD", "OLDPWD") and _could_be_secret(name, value):
            for label, secret in secret_values({name: value}):
                yield label, Exported(secret)


def file_secrets(name: str, text: str) -> dict[str, str]:
    """Return by label the secrets of a file that a model is shown."""
    found = [(span.what, text[span.start : span.end]) for span in shaped_secrets(text)]
    path = PurePath(name)
    settings = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties")
    is_private = is_private_name(path.name) or "env" in words_of(path.name)
    if is_private or path.suffix.lower() in settings:
        for variable, rest in re.findall(_LINE, text):
            quoted = re.match(r""""(.*?)"|'(.*?)'""", rest)
            value = quoted[0][1:-1] if quoted else rest.partition(" #")[0].strip()
            # In an API's description, `password:` is followed by types and prose.
            if is_private or (names_secret(variable) and re.fullmatch(r"\S*\d\S*", value)):
                found += secret_values({variable: value})
    if is_private and text.lstrip().startswith("{"):  # JSON may stand on one line
        found += _inner_secrets("the file", text)
    secrets: dict[str, str] = {}
    for what, value in found:
        again = f" (number {len(secrets) + 1})" if f"{what} in {name}" in secrets else ""
        secrets[f"{what}{again} in {name}"] = value
    return secrets


def _could_be_secret(name: str, value: str) -> bool:
    upper = name.upper()
    if any(
        mark in upper for mark in ("KEY", "TOKEN", "SECRET", "PASS", "PW", "AUTH", "CRED", "PAT")
    ):
        return "PATH" not in upper and (names_secret(name) or is_random(value))
    is_address = upper.endswith(("DSN", "STRING", "_DB")) or re.match(r"[\w+:]+://", value)
    return bool(is_address) and ("@" in value or "=" in value)


def _is_secret(name: str, value: str) -> bool:
    if "://" in value or _is_path(value) or is_published(value) or not _protects(value):
        return False
    if is_broker_key(value) or names_secret(name):
        return True
    if names_public(name):
        return False
    if mentions_secret(name) and not re.fullmatch(r"[\d.]+\w?|[A-Za-z_ ,.-]+", value):
        return True
    return " " not in value and is_random(value, 20)


def _inner_secrets(name: str, value: str) -> Iterator[tuple[str, str]]:
    if len(value) < 12 or not any(mark in value for mark in "@=:"):
        return
    found = []
    login = "@" in value and re.search(_URL_LOGIN if "://" in value else _DSN_LOGIN, value)
    if login and login[2] != login[1] and not is_ordinary_word(login[2]):
        found += [("password", spelling) for spelling in (login[2], unquote(login[2]))]
    if user := re.search(r"://(\w{20,})@", value):  # a key in place of a user
        found.append(("key", user[1]))
    for field, *given in re.findall(_FIELD, value.replace("://", " ")):
        if names_secret(field) and not is_ordinary_word(inner := "".join(given)):
            found.append((field, inner))
    if "://" in value and {"webhook", "hook", "rpc", "provider"}.intersection(words_of(name)):
        found += [("key", part) for part in value.split("/")[3:] if is_random(part, 20)]
    found += [("key", value[span.start : span.end]) for span in shaped_secrets(value)]
    for what, secret in dict.fromkeys(found):
        if _protects(secret):
            yield f"the {what} of {name}", secret


def _protects(value: str) -> bool:
    return len(value) >= MIN_SECRET_CHARS and not is_placeholder(value) and not is_stock(value)


def _is_path(value: str) -> bool:
    return (
        value.startswith(("./", "../", "~/", "/Users/"))
        or (value.startswith("/") and not is_random(value))  # base64 can begin with a slash too
        or value.endswith((".json", ".pem", ".key"))
        or value[1:3] == ":\\"
    )
