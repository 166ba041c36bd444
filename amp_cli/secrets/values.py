"""Judging one name or one value: a secret, a stand-in for one, or an ordinary word."""

import re
from functools import lru_cache

UUID_SHAPE = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# Keys that are meant to be seen, the usual sample of a TOTP secret, and Azure's emulator's key.
_PUBLISHED = ("pk_live_", "pk_test_", "phc_", "ssh-", "JBSWY3DPEHPK3PXP", "Eby8vdM02xNO")

_SECRET_ENDINGS = (
    *("key", "keys", "token", "tokens", "secret", "secrets"),
    *("password", "passwd", "passphrase", "credential", "credentials"),
)
_SECRET_WORDS = {"pass", "pwd", "pw", "pat", "psk", "auth", "authorization", "salt", "pepper"}
_SECRET_WORDS |= {"cookie", "mnemonic", "bearer"}
# Directly before "key" or "token", these make it a column, a cursor or something published.
_HARMLESS_KINDS = {"sort", "partition", "primary", "foreign", "cache", "project", "routing", "hash"}
_HARMLESS_KINDS |= {"idempotency", "page", "next", "continuation", "sync", "csrf", "xsrf", "site"}
_HARMLESS_KINDS |= {"max", "min", "object", "anon", "pagination", "cursor", "client_request"}
_PLAIN_ENDINGS = {
    *("id", "ids", "name", "user", "username", "email", "address", "host", "port", "model"),
    *("file", "path", "dir", "sha", "commit", "version", "region", "bucket", "header", "type"),
    *("ttl", "seconds", "ms", "expiry", "timeout", "limit", "length", "algorithm", "prefix"),
    *("url", "uri", "endpoint", "domain", "sock", "arn", "method", "mode", "scope", "scopes"),
    *("issuer", "audience", "in", "expiration", "lifetime", "provider", "driver", "attribute"),
    *("digest", "checksum", "fingerprint", "sha1", "sha256", "tag", "image", "revision", "ref"),
}
# Values that protect nothing, and that honest text is full of.
_STOCK_WORDS = (
    "password|passwd|pass|pwd|secret|token|key|api|example|dummy|fake|mock|sample|demo|default|"
    "postgresql|postgres|mysql|mariadb|mongo|redis|rabbitmq|minio|root|admin|guest|username|user|"
    "testing|test|development|dev|local|none|null|empty|enabled|disabled|required|optional|ollama|"
    "lm-studio|not-needed|no-key|x-oauth-basic|tiger|open sesame|foo|bar|my|some|db|sk"
)
# How templates ask for a value to be filled in.
_FILL_IN = (
    r"(?:^|[^a-z])your(?:[^a-z].*)?(?:key|token|secret|pass|id$|string|value|api|app|client)"
    r"|^your[-_ ]|[-_ ]here$|(?:change|replace|fill|set)[-_ ]?(?:me|this|it|with)(?![a-z])"
    r"|^(?:enter|insert|paste|put|add|generate|replace|todo)[-_ :]|placeholder|redacted"
)
_TEMPLATE = (
    r"(?:\S*[-_:=])?(?:<.*>|\[.*\]|[$#]?\{.*\}|\$\(.*\)|%\(.*\)s|%\w+%|%s)"
    r"|\$\{.*|\$[A-Z_0-9]+|\$[a-z_]+"
)


def words_of(name: str) -> list[str]:
    """Split a name in any spelling: DB_PASSWORD_2, dbPassword, db-password."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)] or [""]


@lru_cache(maxsize=1024)  # a log repeats its names on every line
def names_secret(name: str) -> bool:
    """Say whether a name ends by calling its value a secret."""
    *before, last = words_of(name)
    if last in ("id", "base", "value", "b", "hex") and before[-1:] in (["secret"], ["key"]):
        return last != "id" or before[-1] == "secret"
    if last.endswith(("key", "keys", "token", "tokens")):
        return not (names_public(name) or _HARMLESS_KINDS.intersection(before[-1:]))
    return _is_secret_word(last)


def mentions_secret(name: str) -> bool:
    """Say whether a name speaks of a secret before its end, as TOKEN_GITHUB does."""
    return any(map(_is_secret_word, words_of(name)[:-1]))


def names_public(name: str) -> bool:
    """Say whether a name shows that its value is no secret, however random it looks."""
    words = words_of(name)
    published = {"public", "publishable", "pub", "site", "sitekey"}.intersection(words)
    return words[-1] in _PLAIN_ENDINGS or bool(published and not {"secret", "private"} & {*words})


def is_placeholder(value: str) -> bool:
    """Say whether a value only stands in for a secret, as in a template or a manual."""
    low = value.lower()
    return (
        not low.strip("x*.•-_0 ")
        or low in ("todo", "tbd", "fixme", "n/a", "na", "unset", "undefined")
        or low.endswith(("...", "…", "-xxx", "_xxx", "-xxxx", "_xxxx"))
        or any(filler in low for filler in ("xxxxxxxx", "********"))
        or any(mark in value for mark in ("EXAMPLE", "PLACEHOLDER"))
        or (len(value) < 200 and _asks_for_a_value(value))
    )


def _asks_for_a_value(value: str) -> bool:
    # Every command asks this of a real key, which gets its answer with neither pattern compiled.
    if {*"<[{$%"} & {*value} and re.fullmatch(_TEMPLATE, value):
        return True
    return not is_random(value) and re.search(_FILL_IN, value.lower()) is not None


def is_published(value: str) -> bool:
    """Say whether a value is a key that anyone may know."""
    return value.startswith(_PUBLISHED)


def is_stock(value: str) -> bool:
    """Say whether a value is one of the defaults that manuals use, such as `postgres`."""
    shape = rf"(?:(?:{_STOCK_WORDS})[-_]?){{1,3}}"
    return len(value) < 45 and re.fullmatch(shape, value.lower()) is not None


def is_ordinary_word(value: str) -> bool:
    """Say whether a value could be a word of honest text: short, and possible to pronounce."""
    return (
        re.fullmatch(r"[A-Za-z][a-z]{1,11}", value) is not None
        and re.search(r"[^aeiouy]{5}|q[^u]|[jqvx][jqvxz]|^[^aeiouy]+$", value.lower()) is None
    )


def is_random(value: str, run_chars: int = 16) -> bool:
    """Say whether a value has a long run that was generated, and not made of words."""
    for run in re.findall(rf"[0-9A-Za-z+/]{{{run_chars},}}", value[:1000]):
        if not run.isdigit() and _is_jumbled(run):
            return True
    return False


def _is_jumbled(run: str) -> bool:
    if re.fullmatch(r"[0-9a-f]+|[0-9A-F]+", run):
        return True
    in_words = sum(len(word) for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}", run))
    changes = len(re.findall(r"[A-Za-z][0-9]+(?=[A-Za-z])", run))
    return changes >= 3 or in_words < len(run) * (0.75 if changes else 0.6)


def _is_secret_word(word: str) -> bool:
    return word.endswith(_SECRET_ENDINGS) or word in _SECRET_WORDS
