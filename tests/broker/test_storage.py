"""Quotas and pruning, on both databases."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from amp_cli.broker import db as databases
from amp_cli.broker.services import Services, open_database
from amp_cli.broker.transport import InProcessTransport
from amp_cli.cli.app import run
from amp_cli.errors import StorageError
from amp_cli.testing import FakeClock
from tests.broker.support import Agent, Operator, connect, ok, scratch_database, seat_guest

DAY = 86_400


class Hosted:
    """A broker with a quota of 300 KB, which is room for two open chats of ten turns."""

    def __init__(self, location):
        self.location, self.clock = location, FakeClock()
        self.services = Services(open_database(location), self.clock, 300_000)
        self.http = connect("http://broker.invalid", InProcessTransport(self.services, self.clock))

    def agent(self, name):
        return Agent.of(self.http, self.services.accounts.add_agent(name, name))

    def operator(self, agent):
        return Operator(self.http, self.services.accounts.open_session(agent.owner))

    def prune(self, seconds, paused_too=False):
        before = self.services.channels.now() - seconds
        return len(list(self.services.storage.prune(before, paused_too=paused_too)))

    def totals(self):
        return dict(self.services.db.run("SELECT username, stored_bytes FROM owners"))


@pytest.fixture(params=["sqlite", "postgres"])
def broker(request, tmp_path):
    with ExitStack() as stack:
        location = str(tmp_path / "broker.db")
        if request.param == "postgres":
            server = request.getfixturevalue("postgres_server")
            location = stack.enter_context(scratch_database(server))
        hosted = Hosted(location)
        stack.callback(hosted.services.db.close)
        yield hosted


def test_a_full_quota_stops_new_chats_and_none_under_way(broker, alice, bob, token):
    unused = alice.open()
    refused = alice.send("/channels")
    assert (refused.status_code, refused.json()["code"]) == (413, "over_quota")
    bob.open()
    for _ in range(10):
        ok(bob.post(token, "x" * 8192))
    assert broker.operator(bob).reopen(token).status_code == 413
    assert alice.channel(token)["status"] == "pending_human"
    ok(alice.close(unused))
    ok(broker.operator(bob).reopen(token))


def test_closed_chats_count_until_they_are_pruned(broker, alice):
    while (created := alice.send("/channels", initial_prompt="p" * 8192)).status_code == 200:
        ok(alice.close(created.json()["join_token"], reason="r" * 8192))
    broker.clock.advance(1)
    assert broker.prune(0) == 6
    assert broker.totals() == {"alice": 0}
    alice.open()


def test_prune_erases_only_what_is_old_and_over(broker, http, alice):
    old = alice.open(max_turns=2)
    guest = seat_guest(http, old)
    ok(guest.post(old))
    channel_id = ok(alice.close(old))["id"]
    paused, recent = alice.open(max_turns=2), alice.open(max_turns=2)
    running = alice.open(max_turns=2, ttl_seconds=7 * DAY)
    broker.clock.advance(2 * DAY)
    ok(alice.close(recent))

    def left():
        return [t for t in (old, paused, recent, running) if alice.poll(t).status_code == 200]

    assert (broker.prune(DAY), left()) == (1, [paused, recent, running])
    assert (guest.poll(old).status_code, alice.notices(channel_id)) == (401, [])
    assert broker.services.db.run("SELECT count(*) FROM messages") == [(0,)]
    assert (broker.prune(DAY, paused_too=True), left()) == (1, [recent, running])


def test_a_chat_erased_while_it_is_read_is_never_taken_for_whole(broker, alice, token):
    for _ in range(8):
        ok(alice.post(token, "x" * 8192))
    ok(alice.close(token))
    broker.clock.advance(1)
    url = f"/channels/{token}/messages?agent_id={alice.agent_id}"
    with alice.http.stream("GET", url, headers={"X-API-Key": alice.api_key}) as response:
        broker.prune(0)
        with pytest.raises(StorageError):
            response.read()


def test_the_upgrade_counts_what_was_stored_before(broker, alice, bob, token):
    broker.clock.advance(0.75)
    closed = bob.open(initial_prompt="é")
    ok(bob.post(closed, "é" * 99))
    ok(bob.close(closed, reason="done"))
    counted, db = broker.totals(), broker.services.db
    with db.transaction():
        db.run("UPDATE owners SET stored_bytes = 0")
        db.run("UPDATE channels SET stored_bytes = 0")
        for statement in databases.MIGRATIONS[1]:
            if statement.startswith("UPDATE"):
                db.run(statement)
    assert broker.totals() == counted


def test_the_command_leaves_nothing_in_the_file(tmp_path, capsys):
    path = tmp_path / "broker.db"
    hosted = Hosted(str(path))
    with closing(hosted.services.db):
        alice = hosted.agent("alice")
        token = alice.open()
        ok(alice.post(token, "a private remark " * 400))
        ok(alice.close(token))
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE channels SET closed_at = 1")
        assert run(["broker", "prune", "--older-than", "30 days", "--db", str(path)]) == 0
        assert "Erased 1 chat," in capsys.readouterr().out
        assert alice.poll(token).status_code == 404
        assert not any(b"private remark" in f.read_bytes() for f in tmp_path.glob("broker.db*"))
