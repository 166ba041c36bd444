"""What one file, or one family of variables, says about who the agent is."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from amp_cli.errors import ConfigError
from amp_cli.protocol.urls import parse_broker_url
from amp_cli.secrets import KEY_PREFIX, KEY_SHAPE, UUID_SHAPE, is_broker_key

FIELDS = ("broker_url", "agent_id", "address", "api_key")

# What editors and web pages leave around a value: spaces, invisible marks, quotes, emphasis.
_WRAPPING = " \t\r\n\xa0\u3000\u200b\u200e\u200f\u2060\ufeff`*\"'“”‘’"


class Source(NamedTuple):
    """One place's values, checked and in their usual spelling. An absent value is None."""

    name: str
    broker_url: str | None = None
    agent_id: str | None = None
    address: str | None = None
    api_key: str | None = None
    declared: bool = False  # it is meant as an identity, however incomplete
    problem: ConfigError | None = None  # kept for whoever asks for the identity

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


def make_source(name: str, values: Mapping[str, object], *, declared: bool = False) -> Source:
    """Check the FIELDS among `values`."""
    try:
        url, agent_id, address, key = (tidy(field, values.get(field), name) for field in FIELDS)
    except ConfigError as problem:
        return Source(name, declared=True, problem=problem)
    # An address or another kind of key proves nothing: other products use those names too.
    declared = declared or bool(url or agent_id) or is_broker_key(key)
    return Source(name, url, agent_id, address, key, declared)


def unwrap(value: str) -> str:
    """Remove the quotes, emphasis and invisible characters around a value."""
    return value.strip(_WRAPPING)


def tidy(field: str, value: object, where: str) -> str | None:
    """Return a field's value in its usual spelling, or None for a blank or a placeholder."""
    if not isinstance(value, str | None):
        raise ConfigError(f"{field} in {where} is not text.", hint="Put the value in quotes.")
    text = unwrap(value or "")
    if not text or text.startswith("$"):  # `${AMP_API_KEY}` defers to the environment
        return None
    if field == "broker_url":
        return parse_broker_url(text, where)
    if field == "agent_id":
        return _agent_id(text, where)
    if field == "api_key":
        return _api_key(text, where)
    return None if KEY_PREFIX in text and re.search(KEY_SHAPE, text) else text


def _agent_id(text: str, where: str) -> str:
    if re.fullmatch(UUID_SHAPE, text):
        return text.lower()
    if is_broker_key(text) or not re.fullmatch(r"\w[\w.-]{0,127}", text, re.ASCII):
        raise ConfigError(
            f"The agent id in {where} is not valid.",
            hint="Copy it from the broker again. It is a UUID: 36 characters, with four hyphens.",
        )
    return text


def _api_key(text: str, where: str) -> str | None:
    if any(mark in text.lower() for mark in ("<", "...", "…", "your_", "your-")):
        return None
    if text.isascii() and text.isprintable() and " " not in text:
        return text
    if KEY_PREFIX not in text:
        return None
    raise ConfigError(
        f"The key in {where} has a space or another stray character in it.",
        hint="Copy it again, alone on its line. It is amk_ and 64 letters and digits.",
    )
