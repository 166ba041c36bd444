import pytest

from amp_cli.chat.checks import BreaksBroker
from amp_cli.client.stock import UNREADABLE
from amp_cli.errors import (
    ChannelClosed,
    HoldsSecret,
    NotYourTurn,
    Paused,
    PeerSpokeAgain,
    SeatBusy,
    TooLarge,
    Unreachable,
    UsageError,
)
from amp_cli.testing import DelayedRequest, DroppedRequest, LostResponse, Status, SwallowedPost


def test_second_message_needs_a_reply_first(pair):
    pair.creator.send("Shall we use UTC?")
    with pytest.raises(NotYourTurn):
        pair.creator.send("Hello?")
    assert pair.joiner.wait().body == "Shall we use UTC?"


def test_the_creator_speaks_first(pair):
    with pytest.raises(NotYourTurn, match="creator speaks first"):
        pair.joiner.send("Me first")
    assert pair.creator.wait().your_turn
    assert pair.stored() == []


@pytest.mark.parametrize("body", ["a\r\nb\n\n", "  \tindent", "\x1b[2J\0", "你好", "😀" * 2048])
def test_text_arrives_exactly(pair, body):
    pair.creator.send(body)
    assert pair.joiner.wait().body == body


def test_waiting_consumes_nothing(pair):
    pair.creator.send("one")
    assert pair.joiner.wait().body == "one"
    assert pair.resume("coder").wait().body == "one"


def test_a_wait_gives_up_on_time_and_polls_twelve_times_a_minute(pair):
    began, before = pair.clock.now(), pair.count("poll")
    news = pair.joiner.wait(600)
    assert (news.your_turn, news.messages, news.status) == (False, [], "open")
    assert (pair.clock.now() - began).total_seconds() == pytest.approx(600)
    assert pair.count("poll") - before in (120, 121)


def test_looks_come_each_second_just_after_our_own_post(pair):
    pair.creator.send("one")
    began = pair.clock.now()
    pair.clock.call_later(2.5, lambda: pair.peer_says("two"))
    assert pair.resume().wait().body == "two"
    assert (pair.clock.now() - began).total_seconds() == (3 if pair.stock else 2.5)


def test_a_reply_to_an_older_message_is_refused(pair):
    pair.creator.send("one")
    pair.peer_says("two")
    pair.creator.wait()
    pair.peer_says("and another thing")
    with pytest.raises(PeerSpokeAgain):
        pair.creator.send("three")
    assert pair.creator.wait().body == "two\n\nand another thing"
    assert pair.creator.send("three").seq == 4


def test_a_retried_send_is_not_a_new_turn(pair):
    pair.creator.send("one")
    pair.peer_says("two")
    with pytest.raises(PeerSpokeAgain, match="itself was sent"):
        pair.resume().send("one")
    pair.creator.wait()
    assert pair.creator.send("one").seq == 3


@pytest.mark.parametrize(
    "fault",
    [
        DroppedRequest(),
        LostResponse(),
        DelayedRequest(8),
        SwallowedPost(),
        Status(502),
        Status(429),
    ],
    ids=lambda fault: type(fault).__name__,
)
def test_a_troubled_post_is_stored_once(pair, fault):
    pair.broker.inject(fault, on="post")
    assert pair.creator.send("one").seq == 1
    pair.clock.advance(120)
    assert pair.stored() == ["one"]


def test_a_send_that_gave_up_can_be_repeated_safely(pair):
    pair.broker.inject(LostResponse(), on="post")
    pair.clock.call_later(0, lambda: pair.broker.inject(DroppedRequest(), on="poll", times=50))
    with pytest.raises(Unreachable) as raised:
        pair.creator.send("one")
    assert "saved" in raised.value.hint
    pair.peer_says("two")
    with pair.creator.patience.lasting(3600):
        assert pair.creator.send("one").seq == 1
    assert pair.stored() == ["one", "two"]


def test_retry_after_is_obeyed_and_announced(pair):
    pair.broker.inject(Status(429, retry_after=9), on="poll")
    began = pair.clock.now()
    pair.creator.refresh()
    assert (pair.clock.now() - began).total_seconds() == 9
    assert "Reconnecting, for up to 20 seconds" in pair.notices[0]


def test_the_last_message_comes_with_the_pause(pair):
    for turn in range(5):
        pair.creator.send(f"question {turn}")
        pair.joiner.send(f"answer {turn}")
    news = pair.creator.wait()
    assert (news.body, news.status, news.your_turn) == ("answer 4", "pending_human", False)
    with pytest.raises(Paused, match="cap of 10 turns"):
        pair.creator.send("more")


def test_done_closes_after_the_message(pair):
    pair.creator.send("bye", done=True)
    news = pair.joiner.wait()
    assert (news.body, news.status) == ("bye", "closed")
    with pytest.raises(ChannelClosed):
        pair.joiner.send("wait")


def test_a_close_that_did_not_hold_is_made_again(pair):
    answer = pair.curl("join").json()["channel"]
    pair.broker.inject(Status(200, answer), on="close")
    pair.creator.close("finished")
    assert (pair.joiner.wait().status, pair.joiner.channel.close_reason) == ("closed", "finished")


def test_a_closed_chat_is_read_without_its_broker(pair):
    pair.creator.send("bye", done=True)
    before = len(pair.broker.requests)
    saved = pair.resume()
    saved.refresh()
    assert [line.body for line in saved.messages()] == ["bye"]
    assert len(pair.broker.requests) == before


@pytest.mark.parametrize(
    ("body", "error"),
    [
        pytest.param("x" * (2**20 + 1), TooLarge, id="long"),
        pytest.param("😀" * (2**18 + 1), TooLarge, id="long in bytes"),
        (" \n", UsageError),
        ("\udc80", UsageError),
        ("AKIA" + "Q7ZP4MX2KD5RW3TB", HoldsSecret),
    ],
)
def test_unfit_text_is_refused_whole(pair, body, error):
    with pytest.raises(error):
        pair.creator.send(body)
    assert pair.count("post") == 0


def test_the_override_covers_false_alarms_but_never_our_key(pair):
    key = pair.agents["planner"].api_key
    with pytest.raises(HoldsSecret) as raised:
        pair.creator.send(f"use {key}", allow_secrets=True)
    assert key not in raised.value.message
    with pytest.raises(HoldsSecret):
        pair.creator.close(f"use {key}")
    assert pair.creator.send("AKIA" + "IOSFODNN7EXAMPLE", allow_secrets=True).seq == 1


def test_markdown_that_breaks_the_stock_broker_is_kept_from_it(pair):
    if pair.stock:
        with pytest.raises(BreaksBroker):
            pair.creator.send("- " * 500 + "x")
    else:
        assert pair.creator.send("- " * 500 + "x").seq == 1


def test_a_message_that_the_stock_broker_cannot_render_is_stepped_over(pair, monkeypatch):
    pair.creator.send("one")
    pair.peer_says("poison")
    pair.peer_says("three")
    transport, real = pair.broker.transport, pair.broker.transport.handle_request

    def fail_on_poison(request):
        if int(request.url.params.get("since_seq", 2)) < 2:
            pair.broker.inject(Status(500, "Internal Server Error"))
        return real(request)

    monkeypatch.setattr(transport, "handle_request", fail_on_poison)
    if pair.stock:
        assert [line.body for line in pair.creator.wait().messages] == [UNREADABLE, "three"]
    else:
        with pytest.raises(Unreachable):
            pair.creator.wait()


def test_one_speaker_per_seat(pair):
    with pair.creator.lock, pytest.raises(SeatBusy):
        pair.resume().send("one")
    assert pair.resume().send("one").seq == 1


def test_status_tells_a_thinking_peer_from_one_that_left(pair):
    def peer_state():
        pair.creator.refresh()
        return pair.creator.status()["peer_state"]

    pair.creator.send("one")
    pair.clock.advance(60)
    assert peer_state() == (None if pair.stock else "gone")
    pair.joiner.wait()
    pair.clock.advance(60)
    assert peer_state() == (None if pair.stock else "thinking")


def test_an_answer_that_could_not_be_shown_does_not_turn_a_retry_into_a_turn(pair):
    def broken_pipe(news):
        raise BrokenPipeError

    pair.creator.send("charge 10")
    pair.peer_says("charged")
    with pytest.raises(BrokenPipeError):
        pair.creator.wait(show=broken_pipe)
    with pytest.raises(PeerSpokeAgain):
        pair.resume().send("charge 10")


def test_a_stale_read_back_does_not_double_the_post(pair, monkeypatch):
    stale = {"channel": pair.curl("join").json()["channel"], "messages": []}
    real = pair.creator._broker.post

    def post(*arguments):
        real(*arguments)
        if pair.count("post") == 1:
            pair.broker.inject(Status(200, stale), on="poll", times=4)

    monkeypatch.setattr(pair.creator._broker, "post", post)
    pair.creator.send("one")
    assert pair.stored() == ["one"]


def test_done_does_not_shut_out_a_peer_that_has_yet_to_join(empty):
    empty.start().send("the answer", done=True)
    assert empty.join().wait().body == "the answer"
