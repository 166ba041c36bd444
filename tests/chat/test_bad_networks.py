"""Long backlogs, impatient proxies, sleeping laptops and wrong clocks."""

from datetime import timedelta
from email.utils import format_datetime
from threading import Event

import httpx
import pytest

import amp_cli
from amp_cli.client import api
from amp_cli.client.retry import Trouble
from amp_cli.errors import BrokerError, Refused, Unreachable
from amp_cli.testing import DroppedRequest, FakeClock, Status

bundled = pytest.mark.parametrize("empty", ["bundled"], indirect=True)


def through(pair, proxy):
    """Resume the creator's chat with `proxy(request, forward)` between it and the broker."""
    forward = pair.broker.transport.handle_request
    transport = httpx.MockTransport(lambda request: proxy(request, forward))
    return pair.keep(amp_cli.resume(None, **pair.reach("planner") | {"transport": transport}))


@bundled
def test_a_backlog_larger_than_one_answer_is_read_in_pages(empty, monkeypatch):
    monkeypatch.setattr("amp_cli.client.http.MAX_RESPONSE_BYTES", 600_000)
    chat = empty.keep(amp_cli.start("Go.", max_turns=200, **empty.reach("planner")))
    empty.creator, bodies = chat, [f"{n} " + "x" * 8000 for n in range(150)]
    empty.curl("join")
    for body in bodies:
        empty.peer_says(body)
    with monkeypatch.context() as patch, pytest.raises(BrokerError, match="of new messages"):
        patch.setattr(api, "MAX_BACKLOG_BYTES", 1000)
        chat.refresh()
    chat.close()
    assert [message.body for message in chat.messages()] == bodies


@bundled
@pytest.mark.parametrize("cut", [504, 502, "hangs up"])
@pytest.mark.parametrize("allowed_seconds", [1, 2, 4])
def test_holds_get_shorter_behind_an_impatient_proxy(pair, cut, allowed_seconds):
    cuts = []

    def proxy(request, forward):
        if float(request.url.params.get("wait", 0)) <= allowed_seconds:
            return forward(request)
        pair.clock.advance(allowed_seconds)
        cuts.append(request)
        if cut == "hangs up":
            raise httpx.RemoteProtocolError("Server disconnected")
        return httpx.Response(cut, html="<html>Timed out</html>")

    chat = through(pair, proxy)
    chat.send("Anyone?")
    began = pair.clock.now()
    pair.clock.call_later(402.3, lambda: pair.peer_says("Here."))
    assert chat.wait(500).body == "Here."
    assert (pair.clock.now() - began).total_seconds() == pytest.approx(402.3)
    assert (len(cuts), pair.notices) == (1, [])


def test_a_suspend_while_reconnecting_does_not_use_up_the_time(pair):
    pair.broker.inject(DroppedRequest(), times=4)
    pair.clock.call_later(0.1, lambda: pair.clock.advance(3600))
    pair.creator.refresh()
    assert pair.notices[-1] == "Reconnected."


def test_a_suspend_during_a_try_is_forgiven_but_not_for_ever():
    clock, tries = FakeClock(), []

    def attempt():
        tries.append(clock.now())
        clock.advance(300)
        raise Trouble("No answer.", hint="")

    with pytest.raises(Unreachable):
        amp_cli.Patience(seconds=20, clock=clock, stop=Event()).persist(attempt)
    assert len(tries) == 5


@bundled
@pytest.mark.parametrize("hours", [3, -3, 0])
def test_times_are_judged_by_the_brokers_clock(pair, hours):
    def dated(request, forward):
        response = forward(request)
        response.headers["Date"] = format_datetime(pair.clock.now(), usegmt=True)
        return response

    pair.joiner.refresh()
    chat = through(pair, dated)
    chat.patience.clock = FakeClock(pair.clock.now() + timedelta(hours=hours))
    chat.refresh()
    assert (chat.status()["seconds_left"], chat.status()["peer_state"]) == (1800, "listening")


@pytest.mark.parametrize("empty", ["stock"], indirect=True)
def test_nul_on_the_stock_broker_is_named_as_the_cause(pair):
    pair.broker.inject(Status(500, "Internal Server Error"), on="post")
    with pytest.raises(Refused, match="message holds a NUL"):
        pair.creator.send("a\0b")
    pair.broker.inject(Status(500, "Internal Server Error"), on="close")
    with pytest.raises(Refused, match="reason holds a NUL"):
        pair.creator.close("a\0b")
    pair.broker.inject(Status(500, "Internal Server Error"), on="create")
    with pytest.raises(Refused, match="prompt holds a NUL"):
        pair.start("a\0b")
