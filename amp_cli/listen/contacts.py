"""Inviting, listing and removing the people who may call a workdir's agent.

They are kept by the broker that they call: the workdir's own, or the built-in one, which serves
direct contacts and a workdir with no identity.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from amp_cli.chat import seats
from amp_cli.chat.store import Seat, Settings
from amp_cli.client import contacts as routes
from amp_cli.client.api import BrokerClient
from amp_cli.client.contacts import TakesNoCalls
from amp_cli.errors import BrokerError, ConfigError
from amp_cli.protocol.contacts import Contact, ContactLink, Via, new_secret, parse_name
from amp_cli.protocol.urls import THIS_MACHINE
from amp_cli.workdir.contacts import ContactBook
from amp_cli.workdir.identity import Workdir, read_workdir


def account_seat(workdir: Workdir, settings: Settings) -> Seat | None:
    """Return the seat in which the workdir answers on its own broker, if it has one."""
    has_identity = seats.own_identity(workdir, settings)
    return seats.own_seat(workdir, settings, "joiner") if has_identity else None


def builtin_seat(workdir: Workdir, *, create: bool) -> Seat | None:
    """Return the seat in which it answers on the built-in broker, if it ever did or `create`."""
    if not (create or ContactBook.exists(workdir.path)):
        return None
    with closing(ContactBook(workdir.path)) as book:
        key = book.own_key(create=create)
    return seats.builtin_seat(workdir, "joiner", key) if key else None


def invite(workdir: Path, name: str, *, via: Via = "broker") -> ContactLink:
    """Let one person call this workdir's agent, and return their link. It is not kept."""
    place, name, secret = read_workdir(workdir.resolve()), parse_name(name), new_secret()
    with suppress(BrokerError, ConfigError):  # only the broker that is to keep it need be up
        if any(contact.name == name for contact in each_invited(workdir)):
            raise routes.already_invited(name)
    seat = account_seat(place, Settings()) if via == "broker" else None
    url = seat.broker_url if seat else THIS_MACHINE
    if via == "direct":
        from amp_cli.direct.process import start_host

        url = start_host(place.settings).url
    seat = seat or builtin_seat(place, create=True)
    assert seat
    with _client(place, seat) as client:
        public_url = routes.invite(client, name, secret, via).public_url
    return ContactLink(public_url or url, secret)


def invited(workdir: Path) -> list[Contact]:
    """Return who may call, by name."""
    return sorted(each_invited(workdir), key=lambda contact: contact.name)


def each_invited(workdir: Path) -> Iterator[Contact]:
    """Yield who may call. Those that this machine keeps come before any trouble with a broker."""
    for client in _clients(workdir):
        with suppress(TakesNoCalls):
            yield from routes.invited(client).contacts


def revoke(workdir: Path, name: str) -> bool:
    """End a contact's link and open chats, and say whether there was such a contact."""
    for client in _clients(workdir):
        with suppress(TakesNoCalls):
            if any(contact.name == name for contact in routes.invited(client).contacts):
                routes.remove(client, name)
                return True
    return False


def _clients(workdir: Path) -> Iterator[BrokerClient]:
    """The built-in broker comes first, so that a direct contact can be removed while offline."""
    place = read_workdir(workdir.resolve())
    if seat := builtin_seat(place, create=False):
        with _client(place, seat) as client:
            yield client
    if seat := account_seat(place, Settings()):
        with _client(place, seat) as client:
            yield client


@contextmanager
def _client(workdir: Workdir, seat: Seat) -> Iterator[BrokerClient]:
    client = seats.client_for(workdir, Settings(), seat, None, None)
    try:
        yield client
    finally:
        client.disconnect()
