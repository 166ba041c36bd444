"""The built-in broker: several connections and processes on one file."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from amp_cli.broker import wakeups
from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.errors import StorageError
from tests.broker.support import Agent, Operator, connect, ok

POSTER = """
import sys, pathlib, httpx
from amp_cli.broker.builtin import BuiltinBroker

path, token, agent_id, key, name = sys.argv[1:]
broker = BuiltinBroker(pathlib.Path(path))
http = httpx.Client(base_url=broker.url, transport=broker.transport, headers={"X-API-Key": key})
for number in range(20):
    message = {"agent_id": agent_id, "body": f"{name}{number}"}
    http.post(f"/channels/{token}/messages", json=message).raise_for_status()
http.get(f"/channels/{token}/messages?agent_id={agent_id}&html=0").raise_for_status()
print(*{"starlette", "uvicorn", "asyncio", "psycopg", "comrak"} & sys.modules.keys())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "builtin.db"


@pytest.fixture
def builtin(path):
    with closing(BuiltinBroker(path)) as broker:
        yield broker


@pytest.fixture
def me(builtin):
    return Agent.of(connect(builtin.url, builtin.transport), builtin.new_agent("me@local"))


def test_agents_may_share_an_address_and_the_operator_needs_no_login(builtin, me):
    twin = Agent.of(me.http, builtin.new_agent("me@local"))
    created = ok(me.send("/channels", max_turns=1))
    assert created["invite_url"] is None
    token = created["join_token"]
    assert len(ok(twin.join(token))["channel"]["members"]) == 2
    ok(me.post(token))
    assert ok(Operator(me.http, builtin.operator_session()).reopen(token))["status"] == "open"


@pytest.mark.parametrize("pipes", [True, False])
def test_a_held_poll_sees_another_connections_post_and_is_seen_waiting(path, me, pipes):
    if not pipes:
        path.with_name("builtin.db-waiting").touch()
    token = me.open()
    with closing(BuiltinBroker(path)) as other, ThreadPoolExecutor(1) as threads:
        there = replace(me, http=connect(other.url, other.transport))
        held = threads.submit(me.poll, token, wait=30)
        while there.channel(token)["members"][0]["last_polled_at"] is None:
            assert not held.done()
        ok(there.post(token))
        assert len(ok(held.result(timeout=10))["messages"]) == 1


def test_racing_processes_lose_nothing_and_load_no_server(path, me):
    token = me.open(max_turns=100)
    command = [sys.executable, "-c", POSTER, path, token, me.agent_id, me.api_key]
    posters = [subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in "abc"]
    for poster in posters:
        assert poster.communicate()[0].strip() == b""
        assert poster.returncode == 0
    assert sorted(me.bodies(token)) == sorted(f"{name}{n}" for name in "abc" for n in range(20))


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "broken.db").write_text("not a database, " * 100)
    with pytest.raises(StorageError, match=r"broken\.db"):
        BuiltinBroker(tmp_path / "broken.db")


@pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes")
def test_a_wakeup_ends_a_pause_and_clears_the_pipes_of_the_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(wakeups, "LOOK_EVERY_SECONDS", 30)
    pipes = wakeups.WakeupPipes(tmp_path / "waiting")
    with ThreadPoolExecutor(1) as threads, pipes.waiting("ours") as pause:
        os.mkfifo(tmp_path / "waiting" / "killed.pipe")
        paused = threads.submit(pause, 30)
        pipes.wake("theirs")
        with pytest.raises(TimeoutError):
            paused.result(timeout=0.05)
        pipes.wake("ours")
        paused.result(timeout=10)
    assert list((tmp_path / "waiting").iterdir()) == []
