"""The broker's services over one database."""

from amp_cli.broker.accounts import Accounts
from amp_cli.broker.channels import Channels
from amp_cli.broker.db import Database
from amp_cli.broker.notices import Notices
from amp_cli.clock import Clock


class Services:
    """Everything a route can call. Safe to use from any thread."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self.db = db
        self.accounts = Accounts(db, clock)
        self.notices = Notices(db)
        self.channels = Channels(db, clock, self.accounts, self.notices)
