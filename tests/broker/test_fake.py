"""`amp_cli.testing`, as a test would use it."""

import time
from threading import Event

import httpx
import pytest

from amp_cli.clock import Clock
from amp_cli.testing import (
    DelayedRequest,
    DroppedRequest,
    FakeBroker,
    FakeClock,
    LostResponse,
    Status,
    SwallowedPost,
)
from amp_cli.workdir.identity import read_workdir
from tests.broker.support import Agent, InMemory, ask_for_guest_seat, connect, guest_key, ok


@pytest.fixture
def fake():
    with FakeBroker() as fake:
        yield fake


@pytest.fixture
def broker(fake):
    return InMemory(fake)


def test_sleeping_moves_the_clock_unless_stopped():
    clock, stop = FakeClock(), Event()
    began = clock.now()
    clock.sleep(5, stop)
    clock.call_later(2, stop.set)
    clock.sleep(100, stop)
    assert (clock.now() - began).total_seconds() == 7


def test_a_dropped_request_stores_nothing_and_a_lost_response_does(fake, alice, token):
    fake.inject(DroppedRequest(), on="post", times=2)
    fake.inject(LostResponse(), on="post")
    for error in (httpx.ConnectError, httpx.ConnectError, httpx.ReadTimeout):
        assert alice.bodies(token) == []
        with pytest.raises(error):
            alice.post(token)
    assert alice.bodies(token) == ["hello"]


def test_a_delayed_post_lands_during_a_held_poll(fake, alice, bob, token):
    began = fake.clock.now()
    fake.inject(DelayedRequest(7))
    with pytest.raises(httpx.ReadTimeout):
        alice.post(token)
    assert ok(bob.poll(token, wait=5))["messages"] == []
    assert len(ok(bob.poll(token, wait=5))["messages"]) == 1
    assert (fake.clock.now() - began).total_seconds() == 7


def test_a_delayed_post_lands_on_a_real_clock():
    with FakeBroker(clock=Clock()) as fake:
        alice = InMemory(fake).agent("alice")
        token = alice.open()
        fake.inject(DelayedRequest(0.02))
        with pytest.raises(httpx.ReadTimeout):
            alice.post(token)
        assert len(ok(alice.poll(token, wait=10))["messages"]) == 1


def test_a_swallowed_post_is_acknowledged_and_gone(fake, alice, token):
    fake.inject(SwallowedPost())
    assert ok(alice.post(token, "gone"))["seq"] == 1
    assert ok(alice.post(token, "kept"))["seq"] == 1
    assert alice.bodies(token) == ["kept"]


def test_any_status_and_body(fake, alice, token):
    fake.inject(Status(429, retry_after=3))
    fake.inject(Status(200, "<html>"))
    assert alice.post(token).headers["Retry-After"] == "3"
    assert alice.post(token).text == "<html>"
    assert alice.bodies(token) == []


def test_a_misspelt_route_is_an_error(fake):
    with pytest.raises(ValueError, match="poll, post"):
        fake.inject(DroppedRequest(), on="send")


def test_requests_are_logged(fake, alice, token):
    alice.poll(token, since_seq=4)
    assert [request.route for request in fake.requests] == ["create", "join", "poll"]
    assert fake.requests[-1] == ("GET", "poll", {"agent_id": alice.agent_id, "since_seq": "4"})


def test_stock_mode_hides_every_addition():
    with FakeBroker(stock=True) as fake:
        alice, began = InMemory(fake).agent("alice"), fake.clock.now()
        created = ok(alice.send("/channels", max_turns=1, ttl_seconds=0))
        assert created.keys() == {"id", "join_token"}
        token = created["join_token"]
        for _ in range(2):
            ok(alice.post(token, idempotency_key="k", answers_seq=7, close_reason="done"))
        channel = ok(alice.poll(token, since_seq=2, wait=5))["channel"]
        assert (channel["status"], channel["turn_count"]) == ("open", 2)
        assert "idempotent" not in channel
        assert "features" not in channel
        assert alice.poll("0" * 22).json().keys() == {"detail"}
        assert channel["members"][0].keys() == {"agent_address", "role", "joined_at"}
        assert fake.clock.now() == began
        assert ask_for_guest_seat(alice.http, token, guest_key()).status_code == 404


def test_served_on_a_port_it_holds_in_real_time_and_faults_hang_up(fake, workdir):
    with fake.serve() as url, connect(url) as http:
        alice = Agent.of(http, fake.workdir(workdir, "alice"))
        identity = read_workdir(workdir).identity()
        assert (identity.broker_url, identity.api_key) == (url, alice.api_key)
        token, began = alice.open(), time.monotonic()
        ok(alice.poll(token, wait=0.05))
        assert time.monotonic() - began >= 0.04
        fake.inject(LostResponse())
        with pytest.raises(httpx.TransportError):
            alice.post(token)
        assert alice.bodies(token) == ["hello"]
