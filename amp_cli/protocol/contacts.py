"""Contacts and their calls: the link that one holds, and the JSON of the bundled broker's routes.

A call is an ordinary channel with the contact as a guest in the first seat, and the agent that
invited them in the second.
"""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from amp_cli.errors import ConfigError, UsageError
from amp_cli.protocol.invite import LINK_BASE, MAX_PASTE_CHARS, base_url
from amp_cli.protocol.urls import A2A_PREFIX, parse_broker_url
from amp_cli.protocol.wire import Channel, Status
from amp_cli.secrets import CONTACT_PREFIX, CONTACT_SHAPE

NAME_SHAPE = r"\w[\w.-]{0,31}"

Via = Literal["broker", "direct", "a2a"]
"""How a contact was invited to call."""


@dataclass(frozen=True)
class ContactLink:
    """Where to call, and the secret that lets one person in."""

    broker_url: str
    secret: str = field(repr=False)

    @property
    def is_a2a(self) -> bool:
        """Whether this names an A2A agent. Then the secret is its bearer token, or empty."""
        return self.broker_url.startswith(A2A_PREFIX)

    def __str__(self) -> str:
        return f"{self.broker_url}/c/{self.secret}"


def new_secret() -> str:
    """Return a secret for one contact."""
    return CONTACT_PREFIX + os.urandom(20).hex()


def parse_link(text: str) -> ContactLink:
    """Find the contact's link in whatever a person pasted, or an A2A agent's URL and token."""
    if re.match(r"(?i)\s*https?://", text) and not re.search(rf"/j/|/c/{CONTACT_PREFIX}", text):
        return _a2a_link(*text.split(maxsplit=1))
    shape = rf"{LINK_BASE}/c/({CONTACT_SHAPE})"
    found = set(re.findall(shape, text[:MAX_PASTE_CHARS], re.ASCII))
    if len(found) > 1:
        raise UsageError("That holds more than one link.", hint="Give only one.")
    if not found and "/j/" in text:
        raise UsageError(
            "That link is an invite to one chat, and not a contact's link.",
            hint="Join with it.",
            cli_hint="Give it to `amp joinchat`.",
        )
    if not found:
        raise UsageError(
            f"That is not a contact's link, which ends in /c/{CONTACT_PREFIX} and 40 characters.",
            hint="Copy the whole link again, on one line. "
            "An A2A agent's URL begins with https:// or http://.",
        )
    url, secret = found.pop()
    return ContactLink(base_url(url), secret)


def _a2a_link(url: str, token: str = "") -> ContactLink:
    try:
        url = parse_broker_url(url, "").removesuffix("/.well-known/agent-card.json")
    except ConfigError as error:
        raise UsageError(
            "That is not a valid URL for an A2A agent.",
            hint="Write it like https://agent.example, with no password or query.",
        ) from error
    token = re.sub(r"(?i)^bearer +", "", token.strip())
    if not re.fullmatch(r"[!-~]{0,8000}", token):
        raise UsageError("That cannot be a bearer token.", hint="Give it alone, on one line.")
    return ContactLink(A2A_PREFIX + url, token)


def parse_name(text: str) -> str:
    """Return a contact's name in its one spelling. An error does not quote what may be a link."""
    name = unicodedata.normalize("NFC", text.strip().removeprefix("@")).lower()
    if not re.fullmatch(NAME_SHAPE, name):
        raise UsageError(
            "That cannot be a contact's name.",
            hint="Use up to 32 letters, digits, dots, dashes or underscores, such as `ada`.",
        )
    return name


class NewContact(msgspec.Struct, frozen=True, kw_only=True):
    """The body of POST /contacts. The broker is never told the secret that it is to check."""

    agent_id: str
    name: Annotated[str, msgspec.Meta(pattern=rf"^{NAME_SHAPE}\Z")]
    secret_sha256: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
    via: Via = "broker"


class Contact(msgspec.Struct, frozen=True, kw_only=True):
    """Someone who may call an agent."""

    name: str
    via: Via
    invited_at: datetime
    last_called_at: datetime | None = None


class Contacts(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to GET /contacts, and to each change."""

    contacts: tuple[Contact, ...]
    public_url: str | None = None  # where others reach this broker


class NewCall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The body of POST /calls (no auth).

    The caller makes its own key for the seat, so asking again finds the same channel.
    """

    secret: str
    api_key: str
    initial_prompt: str = ""
    max_turns: int | None = None
    ttl_seconds: int | None = None
    after: str | None = None  # the id of an earlier call of this contact's


class Called(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /calls."""

    agent_id: str
    channel: Channel


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """A contact's channel, as the listener's list has it."""

    join_token: str
    contact: str
    status: Status
    turn_count: int


class Calls(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to GET /calls: the calls that the agent has not left, oldest first.

    With `wait=SECONDS` the poll is held for as long as `version` would equal `seen`.
    """

    version: str
    calls: tuple[Call, ...]
