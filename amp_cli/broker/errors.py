"""How the broker says no."""

from amp_cli.errors import BrokerError, UsageError


class RequestRefused(BrokerError):
    """A request that the broker turns down, with its HTTP status and a code for programs.

    Clients of the stock broker match on words in some messages (`Agent`, `Channel`, `member`,
    `full` and the status words), so those words stay and appear in no other message of that status.
    """

    def __init__(self, status: int, code: str, message: str, retry_after_seconds: int = 0) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after_seconds = retry_after_seconds


class InvalidField(RequestRefused):
    """A field of the request is missing, of the wrong type or over a limit."""

    def __init__(
        self, message: str, *where: str, code: str = "invalid", limit: int | None = None
    ) -> None:
        super().__init__(422, code, message)
        self.where = where
        self.limit = limit


class NotForGuests(RequestRefused):
    """A guest asked for something beyond its one seat."""

    def __init__(self) -> None:
        super().__init__(
            403, "not_for_guests", "A guest's key works only in the channel it was made for"
        )


class BadAccount(UsageError):
    """A host's command names an owner, agent or password that cannot be used."""

    code = "bad_account"
