"""The bundled broker's routes for contacts: the inviting agent's side, and the caller's."""

import hashlib
from typing import Any, TypeVar
from urllib.parse import quote

from amp_cli.client.api import BrokerClient
from amp_cli.client.errors import HttpRefusal
from amp_cli.client.http import Link
from amp_cli.errors import BadKey, BrokerError, UsageError
from amp_cli.protocol.contacts import Called, Calls, Contacts, NewCall, NewContact, Via

T = TypeVar("T")


class TakesNoCalls(BrokerError):
    """The broker has no routes for contacts, as the stock one has not."""

    code = "takes_no_calls"
    hint = "Use a direct address, which needs no broker."
    cli_hint = "Add --direct, to both `amp contacts invite` and `amp listen`: that needs no broker."


class NotInvited(BadKey):
    """The link is not one that its agent knows."""

    code = "not_invited"
    hint = "Ask its owner for a new link."


def invite(client: BrokerClient, name: str, secret: str, via: Via) -> Contacts:
    """Let the holder of `secret` call the client's agent."""
    digest = hashlib.sha256(secret.encode()).hexdigest()
    new = NewContact(agent_id=client.agent_id or "", name=name, secret_sha256=digest, via=via)
    try:
        return _request(client.link, "POST", "/contacts", Contacts, body=new)
    except HttpRefusal as error:
        if error.status != 409:
            raise
        raise already_invited(name) from error


def already_invited(name: str) -> UsageError:
    """Return the error for a name that is taken."""
    return UsageError(
        f"{name} is already invited, and a link cannot be shown twice.",
        hint="Remove the contact first, which ends the old link.",
        cli_hint=f"For a new link, first end the old one: `amp contacts remove {name} --invite`.",
    )


def invited(client: BrokerClient) -> Contacts:
    """Return who may call."""
    return _request(client.link, "GET", "/contacts", Contacts, query={"agent_id": client.agent_id})


def remove(client: BrokerClient, name: str) -> None:
    """End a contact's link and its open chats."""
    query = {"agent_id": client.agent_id}
    _request(client.link, "DELETE", f"/contacts/{quote(name)}", Contacts, query=query)


def calls(client: BrokerClient, seen: str = "", wait_seconds: float = 0) -> Calls:
    """Return the calls that the agent has not left. The broker holds this until they change."""
    query = {"agent_id": client.agent_id, "seen": seen, "wait": f"{wait_seconds:g}"}
    return _request(client.link, "GET", "/calls", Calls, query=query, held_seconds=wait_seconds)


def call(link: Link, new: NewCall) -> Called:
    """Open a chat with the agent that made a contact's secret."""
    try:
        return _request(link, "POST", "/calls", Called, body=new)
    except TakesNoCalls as error:
        raise TakesNoCalls(error.message, hint="Check the link.") from error
    except HttpRefusal as error:
        if error.status == 422 and new.after:
            raise UsageError(
                "The earlier chat was not held through this link, or has been erased.",
                hint="Start afresh, or call the contact that it was with.",
            ) from error
        if error.status != 401:
            raise
        raise NotInvited("This link was removed by its owner, or is mistyped.") from error


def _request(link: Link, method: str, path: str, answer: type[T], **request: Any) -> T:
    try:
        return link.call(method, path, answer, **request)
    except HttpRefusal as error:
        if error.status not in (404, 405):
            raise
        raise TakesNoCalls(
            f"The broker at {link.url} has no routes for contacts. Only amp's own has them."
        ) from error
