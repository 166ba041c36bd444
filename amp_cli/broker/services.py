"""Opening a database, and the broker's services over it."""

import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from amp_cli.broker.accounts import Accounts
from amp_cli.broker.channels import ChannelService
from amp_cli.broker.db import Database, Sqlite, refuse_foreign_file
from amp_cli.broker.files import FileService
from amp_cli.broker.limits import QUOTA_BYTES_PER_OWNER
from amp_cli.broker.notices import Notices
from amp_cli.broker.storage import Storage
from amp_cli.clock import Clock
from amp_cli.errors import ConfigError

if TYPE_CHECKING:
    from amp_cli.broker.contacts import ContactService

# Another URL, a mistyped one or libpq's `name=value` form. As a path, it would put a password in
# the name of a new file.
_NOT_A_PATH = re.compile(r"://|^postgres(ql)?:|(^|\s)(host|dbname|user|password|service)\s*=")


class Services:
    """Everything a route can call. Safe to use from any thread.

    With no quota the broker is its one user's own, and does not limit the rate of new chats either.
    """

    def __init__(
        self, db: Database, clock: Clock, quota_bytes: int | None = QUOTA_BYTES_PER_OWNER
    ) -> None:
        self.db = db
        self.accounts = Accounts(db, clock)
        self.notices = Notices(db)
        self.storage = Storage(db, quota_bytes)
        self.channels = ChannelService(db, clock, self.accounts, self.notices, self.storage)
        self.files = FileService(db, self.channels, self.storage)

    @cached_property
    def contacts(self) -> "ContactService":
        """Loaded on first use, since every command on the built-in broker makes these services."""
        from amp_cli.broker.contacts import ContactService

        return ContactService(self.db, self.accounts, self.channels)


def open_database(location: str) -> Database:
    """Open a `postgresql://` URL, or else the SQLite file at this path."""
    if location.startswith(("postgresql://", "postgres://")):
        try:
            from amp_cli.broker.postgres import Postgres
        except ImportError as error:
            raise ConfigError(
                "PostgreSQL needs the psycopg package, which is not installed.",
                hint="Install amp with its `postgres` extra: amp-chat[postgres].",
            ) from error
        return Postgres(location)
    if _NOT_A_PATH.search(location):
        raise ConfigError(
            "The broker cannot use this kind of database address.",
            hint="Give --db the path of a SQLite file, or a postgresql:// URL.",
        )
    path = Path(location).expanduser().absolute()
    refuse_foreign_file(path)
    return Sqlite(path)
