"""Races, kill -9 and a database that goes away."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from hashlib import sha256
from urllib.parse import urlsplit

import httpx
import pytest

from amp_cli.broker.db import Sqlite
from amp_cli.broker.server.asgi import BrokerApp
from amp_cli.broker.services import open_database
from amp_cli.errors import StorageError
from tests.broker.races import race
from tests.broker.support import Served, ok, scratch_database


@pytest.fixture
def two_on_postgres(postgres_server, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(scratch_database(postgres_server))
        yield [stack.enter_context(closing(Served(url, tmp_path / "log"))) for _ in range(2)]


def test_races_and_kills_on_sqlite(tmp_path):
    with closing(Served(tmp_path / "broker.db", tmp_path / "log")) as server:
        tally = race([server], kills=2)
    assert tally.posts > 20
    assert tally.broken == 0, tally


def test_races_and_kills_on_two_processes_over_postgres(two_on_postgres):
    tally = race(two_on_postgres, kills=1)
    assert tally.posts > 20
    assert tally.broken == 0, tally


def test_processes_wake_each_other_before_and_after_an_outage(postgres_server, two_on_postgres):
    import psycopg

    first, second = two_on_postgres
    here = first.agent("alice")
    there, token = replace(here, http=second.http), here.open()
    name = urlsplit(first.db).path[1:]

    def post_wakes_the_other(since_seq):
        with ThreadPoolExecutor(1) as threads:
            held = threads.submit(here.poll, token, since_seq=since_seq, wait=60)
            time.sleep(0.1)
            ok(there.post(token))
            return len(ok(held.result())["messages"]) == 1

    assert post_wakes_the_other(0)
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        while admin.execute(sql, [name]).fetchall():
            time.sleep(0.01)
        for response in (there.post(token), first.http.get("/health")):
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert post_wakes_the_other(1)
    assert len(here.bodies(token)) == 2


@pytest.mark.parametrize("where", ["sqlite", "postgres"])
def test_posts_that_share_a_commit_see_each_other_and_fail_alone(request, where):
    served = request.getfixturevalue(where)
    alice, db = served.agent("alice"), served.services.db
    busy, other, digest = alice.open(), alice.open(), sha256(b"x").hexdigest()
    query = {"agent_id": alice.agent_id, "size": 1}
    ok(alice.call("PUT", f"/channels/{other}/files/{digest}", params=query, content=b"x"))
    posts = [
        (other, {"body": "half its files", "files": [digest, "0" * 64]}),
        (busy, {"body": "one", "answers_seq": 0, "idempotency_key": "k"}),
        (busy, {"body": "late", "answers_seq": 0}),
        (busy, {"body": "one", "answers_seq": 0, "idempotency_key": "k"}),
        (busy, {"body": "two", "answers_seq": 1}),
        (other, {"body": "elsewhere"}),
    ]

    async def together():
        app, key = BrokerApp(db, None), {"X-API-Key": alice.api_key}
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, headers=key, base_url="http://a") as http:
            return await asyncio.gather(
                *(
                    http.post(f"/channels/{to}/messages", json={"agent_id": alice.agent_id, **new})
                    for to, new in posts
                )
            )

    assert [each.status_code for each in asyncio.run(together())] == [409, 200, 412, 200, 200, 200]
    assert (alice.bodies(busy), alice.bodies(other)) == (["one", "two"], ["elsewhere"])
    sql = "SELECT is_posted FROM files WHERE channel_id = ?"
    assert db.run(sql, alice.channel(other)["id"]) == [(0,)]


def test_a_newer_postgres_format_is_refused(postgres_server):
    with scratch_database(postgres_server) as url:
        with closing(open_database(url)) as db:
            db.run("INSERT INTO amp_format VALUES (99)")
        with pytest.raises(StorageError, match="format 99"):
            open_database(url)


def test_a_failed_inner_transaction_undoes_only_itself(tmp_path):
    def add(name):
        db.run("INSERT INTO settings VALUES (?, '')", name)

    with closing(Sqlite(tmp_path / "broker.db")) as db:
        with db.transaction():
            add("kept")
            with pytest.raises(sqlite3.IntegrityError), db.transaction():
                add("undone")
                with pytest.raises(sqlite3.IntegrityError), db.transaction():
                    add("kept")
                add("kept")
        assert db.run("SELECT name FROM settings") == [("kept",)]


def test_commits_stay_durable_after_one_that_need_not_be(tmp_path):
    with closing(Sqlite(tmp_path / "broker.db")) as db:
        with db.transaction(durable=False):
            assert db.run("PRAGMA synchronous") == [(1,)]
        assert db.run("PRAGMA synchronous") == [(2,)]


def test_sqlite_flushes_the_disks_own_cache_on_macos(tmp_path):
    with closing(Sqlite(tmp_path / "broker.db")) as db:
        assert db.run("PRAGMA fullfsync") == [(1,)]


def test_tables_that_are_being_restored_count_as_an_outage(postgres):
    alice, db = postgres.agent("alice"), postgres.services.db
    token = alice.open()
    db.run("ALTER TABLE seats RENAME TO away")
    try:
        assert alice.poll(token).status_code == 503
    finally:
        db.run("ALTER TABLE away RENAME TO seats")
    assert alice.poll(token).status_code == 200
    assert "Traceback" not in postgres.log.read_text()
