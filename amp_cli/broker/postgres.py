"""PostgreSQL, which any number of broker processes may share. NOTIFY wakes each other's polls.

A round trip costs far more than a statement. So in a transaction, a statement that returns no rows
waits to travel with the next one that does, and its error is raised there, by the commit at the
latest. Statements go through libpq's pipeline, at a fifth of the cost of psycopg's cursors.
"""

import logging
import re
import selectors
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import compress, count
from threading import Event, Thread, local

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from amp_cli.broker.db import Database, Row, Statement
from amp_cli.broker.schema import MIGRATIONS
from amp_cli.errors import ConfigError, StorageError

_TOPIC = "amp_channels"
_LISTEN_AGAIN_SECONDS = 0.25
_MOST_UNSENT = 16  # a statement may carry a large value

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


class _Pipeline:
    """A connection that takes several statements in one round trip."""

    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        connection.execute(_SESSION_SETTINGS)
        self.connection = connection
        self._types = Transformer(connection)
        self._prepared: dict[tuple[str, object], bytes] = {}
        # epoll would take a file of its own, and select() fails on a server's high numbers.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(connection.pgconn.socket, selectors.EVENT_READ)
        connection.pgconn.enter_pipeline_mode()

    def run(self, statements: Iterable[Statement]) -> list[Sequence[Row]]:
        """Return the rows of each. A failure closes the connection, which rolls back."""
        try:
            is_answer = [each for sql, values in statements for each in self._send(sql, values)]
            self._sync()
            results = [self._receive() for _ in is_answer]
            self._next_result()  # the end of the pipeline
            return [self._rows(result) for result in compress(results, is_answer)]
        except BaseException:
            self.connection.close()
            raise

    def _send(self, sql: str, values: Sequence[object]) -> list[bool]:
        # TEXT cannot hold NUL. Prompts and bodies are bytes, and keep theirs.
        clean = [v.replace("\0", "\ufffd") if isinstance(v, str) else v for v in values]
        dumped = self._types.dump_sequence(clean, [PyFormat.AUTO] * len(clean))
        wire, key = self.connection.pgconn, (sql, self._types.types)
        is_new = key not in self._prepared
        if is_new:
            self._prepared[key] = b"amp%d" % len(self._prepared)
            numbers = count(1)
            numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
            wire.send_prepare(self._prepared[key], numbered.encode(), self._types.types)
        wire.send_query_prepared(self._prepared[key], dumped, self._types.formats)
        return [False, True] if is_new else [True]

    def _sync(self) -> None:
        wire = self.connection.pgconn
        wire.pipeline_sync()
        while wire.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)

    def _next_result(self) -> PGresult | None:
        # get_result() would wait too, but with the GIL, which a lock's holder may need.
        while self.connection.pgconn.is_busy():
            self._wait(selectors.EVENT_READ)
        return self.connection.pgconn.get_result()

    def _wait(self, events: int) -> None:
        self._selector.modify(self.connection.pgconn.socket, events)
        self._selector.select()
        self.connection.pgconn.consume_input()

    def _receive(self) -> PGresult:
        wire, result = self.connection.pgconn, self._next_result()
        if result and result.status in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
            wire.get_result()  # the end of this statement
            return result
        state = result and result.error_field(DiagnosticField.SQLSTATE)
        kind = psycopg.errors.lookup(state.decode()) if state else psycopg.OperationalError
        raise kind((result or wire).get_error_message())

    def _rows(self, result: PGresult) -> Sequence[Row]:
        if not result.ntuples:
            return []
        self._types.set_pgresult(result)
        return self._types.load_rows(0, result.ntuples, tuple)


class _PerThread(local):
    def __init__(self) -> None:
        self.pipeline: _Pipeline | None = None
        self.in_transaction = False
        self.has_begun = False  # the server knows of the transaction
        self.unsent: list[Statement] = []
        self.announced: list[str] = []
        self.locked_ahead: set[str] = set()
        self.prefetched: dict[Statement, Sequence[Row]] = {}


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
        thread = self._thread
        if thread.prefetched and (rows := thread.prefetched.get((sql, values))) is not None:
            return rows
        if not thread.in_transaction:
            return self._send([(sql, values)])[0]
        thread.unsent.append((sql, values))
        return self._flush()[-1] if _returns_rows(sql) or len(thread.unsent) > _MOST_UNSENT else []

    @contextmanager
    def prefetched(self, queries: Iterable[Statement], locks: Iterable[str] = ()) -> Iterator[None]:
        """Lock and ask in one round trip, and answer those queries from memory inside the block."""
        thread, names = self._thread, set(locks)
        for name in sorted(names):  # one order for every process, so no deadlock
            self.lock(name)
        if distinct := list(dict.fromkeys(queries)):
            thread.unsent += distinct
            thread.prefetched = dict(zip(distinct, self._flush()[-len(distinct) :], strict=True))
        thread.locked_ahead = names
        try:
            yield
        finally:
            thread.prefetched, thread.locked_ahead = {}, set()

    def _flush(self) -> list[Sequence[Row]]:
        thread = self._thread
        statements, thread.unsent = thread.unsent, []
        try:
            return self._send(statements)
        finally:
            thread.has_begun = thread.in_transaction

    def _send(self, statements: list[Statement]) -> list[Sequence[Row]]:
        thread = self._thread
        try:
            if thread.pipeline is not None:
                try:
                    return thread.pipeline.run(statements)
                except psycopg.OperationalError:
                    # The server may have gone away since the last use. Reads, and the start of a
                    # transaction, can be repeated.
                    if thread.has_begun:
                        raise
                    self._connections.discard(thread.pipeline.connection)
            connection = self._connect()
            self._connections.add(connection)
            thread.pipeline = _Pipeline(connection)
            return thread.pipeline.run(statements)
        except _OUTAGES as error:
            raise StorageError(
                f"Cannot use PostgreSQL: {_first_line(error)}.",
                hint="Check that the server is running, and the URL's host, user and database.",
            ) from error

    def _connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(self._conninfo, autocommit=True)

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        thread = self._thread
        if thread.in_transaction:
            self.run("SAVEPOINT p")
            try:
                yield
            except BaseException:
                thread.unsent.append(("ROLLBACK TO p", ()))
                raise
            finally:
                thread.unsent.append(("RELEASE p", ()))
            return
        thread.in_transaction = True
        try:
            # Each statement after a lock must see what the lock's last holder committed.
            self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
            if not durable:
                self.run("SET LOCAL synchronous_commit = off")
            yield
            if not thread.has_begun:
                self._flush()  # a commit must never be repeated
            # After the commit, since NOTIFY in it would keep commits from sharing a disk write.
            notify = [("SELECT pg_notify(?, ?)", (_TOPIC, each)) for each in thread.announced]
            self._send([*thread.unsent, ("COMMIT", ()), *notify])
        except BaseException:
            if thread.has_begun:
                with suppress(StorageError):  # a lost connection has already rolled back
                    self._send([("ROLLBACK", ())])
            raise
        finally:
            thread.in_transaction = thread.has_begun = False
            thread.unsent, thread.announced = [], []

    def lock(self, name: str) -> None:
        thread = self._thread
        if name in thread.locked_ahead:
            thread.locked_ahead.remove(name)
        else:
            thread.prefetched = {}  # it was read without this lock, or before its first use
            thread.unsent.append(("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (name,)))

    def announce(self, channel_id: str) -> None:
        self._thread.announced.append(channel_id)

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


@lru_cache(maxsize=1024)
def _returns_rows(sql: str) -> bool:
    return (
        not re.match(r"\s*(BEGIN|SAVEPOINT|SET|INSERT|UPDATE|DELETE)\b", sql) or "RETURNING" in sql
    )


def _first_line(error: psycopg.Error) -> str:
    # Later lines can quote a row, and so a token.
    return str(error).partition("\n")[0].rstrip(".")
