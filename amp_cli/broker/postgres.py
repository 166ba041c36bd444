"""PostgreSQL, which any number of broker processes may share. NOTIFY wakes each other's polls."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Event, Thread, local

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from amp_cli.broker.db import Database, Row
from amp_cli.broker.schema import MIGRATIONS
from amp_cli.errors import ConfigError, StorageError

_TOPIC = "amp_channels"
_LISTEN_AGAIN_SECONDS = 0.25

# Without these a machine that vanishes would hang its peers for hours. The URL's own values win.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "application_name": "amp-broker",
    "client_encoding": "utf8",
}
_SESSION_SETTINGS = "SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s'"

# Tables are missing while a backup is being restored.
_OUTAGES = (psycopg.OperationalError, psycopg.InternalError, psycopg.errors.UndefinedTable)

_log = logging.getLogger("amp.broker")


class _PerThread(local):
    connection: psycopg.Connection[Row] | None = None
    in_transaction = False


class Postgres(Database):
    """One connection for each thread, made again whenever the server has gone away."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._conninfo = _conninfo(url)
        self._thread = _PerThread()
        self._connections: set[psycopg.Connection[Row]] = set()
        self._closed = Event()
        try:
            self._migrate()
        except psycopg.ProgrammingError as error:
            self.close()
            raise StorageError(
                f"Cannot make the broker's tables: {_first_line(error)}.",
                hint="Give the broker an empty database that its user owns.",
            ) from error
        except StorageError:
            self.close()
            raise

    def run(self, sql: str, *values: object) -> Sequence[Row]:
        sql = sql.replace("?", "%s")
        # TEXT cannot hold NUL. Prompts and bodies are bytes, and keep theirs.
        clean = [v.replace("\0", "\ufffd") if isinstance(v, str) else v for v in values]
        try:
            return self._execute(sql, clean)
        except _OUTAGES as error:
            raise StorageError(
                f"Cannot use PostgreSQL: {_first_line(error)}.",
                hint="Check that the server is running, and the URL's host, user and database.",
            ) from error

    def _execute(self, sql: str, values: list[object]) -> Sequence[Row]:
        connection = self._thread.connection
        if connection is not None:
            try:
                return _rows(connection, sql, values)
            except psycopg.Error:
                # Outside a transaction a statement only reads or begins, so it can be repeated.
                if self._thread.in_transaction or not connection.closed:
                    raise
                self._connections.discard(connection)
        self._thread.connection = connection = self._connect()
        self._connections.add(connection)
        connection.execute(_SESSION_SETTINGS)
        return _rows(connection, sql, values)

    def _connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(self._conninfo, autocommit=True)

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        if self._thread.in_transaction:
            yield
            return
        # Each statement after a lock must see what the lock's last holder committed.
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._thread.in_transaction = True
        try:
            if not durable:
                self.run("SET LOCAL synchronous_commit = off")
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(StorageError):  # a lost connection has already rolled back
                self.run("ROLLBACK")
            raise
        finally:
            self._thread.in_transaction = False

    def lock(self, name: str) -> None:
        self.run("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", name)

    def announce(self, channel_id: str) -> None:
        self.run("SELECT pg_notify(?, ?)", _TOPIC, channel_id)

    def start_listening(self) -> None:
        """Pass every process's announcements to the listeners, from a thread, until closed."""
        Thread(target=self._listen, name="amp-listen", daemon=True).start()

    def _listen(self) -> None:
        was_listening = False
        while not self._closed.is_set():
            try:
                with self._connect() as connection:
                    connection.execute(f"LISTEN {_TOPIC}")
                    was_listening = True
                    self.tell_listeners(None)  # for whatever was announced while nobody listened
                    while not self._closed.is_set():
                        for notice in connection.notifies(timeout=1):
                            self.tell_listeners(notice.payload)
            except psycopg.Error as error:
                if was_listening:
                    _log.warning("Lost PostgreSQL, and will keep trying: %s", _first_line(error))
                was_listening = False
                self._closed.wait(_LISTEN_AGAIN_SECONDS)

    def close(self) -> None:
        self._closed.set()
        for connection in tuple(self._connections):
            connection.close()

    def _migrate(self) -> None:
        encoding = self.run("SHOW server_encoding")[0][0]
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StorageError(
                f"The database's encoding is {encoding}, which cannot hold every name and reason.",
                hint="Make one with `createdb --encoding UTF8 --template template0`.",
            )
        with self.transaction():
            self.lock("migrations")
            self.run("CREATE TABLE IF NOT EXISTS amp_format (version INTEGER NOT NULL)")
            version = self.run("SELECT coalesce(max(version), 0) FROM amp_format")[0][0]
            if version > len(MIGRATIONS):
                raise StorageError(
                    f"The database has format {version}, and this amp reads up to "
                    f"{len(MIGRATIONS)}.",
                    hint="Upgrade amp.",
                )
            for number, migration in enumerate(MIGRATIONS[version:], version + 1):
                for statement in migration:
                    self.run(statement)
                self.run("INSERT INTO amp_format (version) VALUES (?)", number)


def _conninfo(url: str) -> str:
    # libpq takes part of a password with a bare @ or / for the host or port, looks it up, and
    # quotes it in the error. Its complaints about a URL can quote the password too.
    credentials = url.partition("://")[2].rpartition("@")[0]
    if "@" not in credentials and "/" not in credentials:
        with suppress(psycopg.ProgrammingError, UnicodeError):
            return make_conninfo("", **{**_CONNECTION_DEFAULTS, **conninfo_to_dict(url)})
    raise ConfigError(
        "The PostgreSQL URL is not valid.",
        hint="Write it like postgresql://user:password@host/database. "
        "Within those parts, write @ as %40, / as %2F, % as %25 and a space as %20.",
    )


def _rows(connection: psycopg.Connection[Row], sql: str, values: list[object]) -> Sequence[Row]:
    cursor = connection.execute(sql, values or None)
    return cursor.fetchall() if cursor.rownumber is not None else ()


def _first_line(error: psycopg.Error) -> str:
    # Later lines can quote a row, and so a token.
    return str(error).partition("\n")[0].rstrip(".")
