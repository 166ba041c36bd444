"""Operator logins: getting one, and keeping it in a private file for each broker.

They live in the user's data folder and never in a workdir, where an agent could read them.
"""

import hashlib
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from amp_cli.atomic import write_file
from amp_cli.client.errors import NotLoggedIn
from amp_cli.client.http import Link, allowing_http
from amp_cli.database import storage_errors
from amp_cli.errors import BadKey, BrokerError, StorageError
from amp_cli.home import data_folder, make_private

FORMAT_VERSION = 1


class Login(msgspec.Struct, frozen=True, kw_only=True):
    """A session on one broker. The password is never kept."""

    version: int = FORMAT_VERSION
    broker_url: str
    username: str
    token: str
    allow_http: bool = False


class _Session(msgspec.Struct):
    token: str


def log_in(link: Link, username: str, password: str, *, allow_http: bool = False) -> Login:
    """Trade a password for a session, and save it."""
    body = {"username": username, "password": password}
    try:
        token = link.call("POST", "/users/login", _Session, body=body).token
    except BadKey as error:
        raise NotLoggedIn(
            f"The broker at {link.url} does not accept that username and password.",
            hint="Use your login for its console, not an agent's key. "
            "Whoever runs the broker can set a new password.",
        ) from error
    if not (token.isascii() and token.isprintable()):
        raise BrokerError(f"{link.url} sent a session that is not usable.", hint="Check the URL.")
    login = Login(broker_url=link.url, username=username, token=token, allow_http=allow_http)
    _save(login)
    return login


def log_out(url: str, settings: Mapping[str, str]) -> bool:
    """Forget the login, and ask the broker to end it. Say whether there was one."""
    login = saved_login(url)
    if login is None:
        return False
    with storage_errors(_path(url)):
        _path(url).unlink()
    with closing(session_link(login, settings)) as link, suppress(BrokerError):
        link.once("POST", "/users/logout", msgspec.Raw)
    return True


def session_link(login: Login, settings: Mapping[str, str]) -> Link:
    """Connect to the login's own broker as its user."""
    return Link(
        login.broker_url,
        headers={"Authorization": f"Bearer {login.token}"},
        settings=allowing_http(settings, login.broker_url, login.allow_http),
    )


def saved_login(url: str) -> Login | None:
    """Return the login for a broker, if there is one."""
    path = _path(url)
    try:
        login = msgspec.json.decode(path.read_bytes(), type=Login)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise StorageError(
            f"The saved login in {path} cannot be read.",
            hint=f"Replace it: amp login --broker {url}",
        ) from error
    if login.version > FORMAT_VERSION:
        raise StorageError(f"{path} was saved by a newer amp.", hint="Upgrade, or log in again.")
    return login


def _path(url: str) -> Path:
    return data_folder() / "logins" / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.json"


def _save(login: Login) -> None:
    path = _path(login.broker_url)
    with storage_errors(path):
        make_private(path.parent)
        write_file(path, msgspec.json.encode(login), private=True)
