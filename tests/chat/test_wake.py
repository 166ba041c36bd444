"""What an idle agent is woken for, and that it is woken once."""

from datetime import timedelta

import pytest

from amp_cli.chat.wake import Ticket
from amp_cli.testing import Status


def is_woken(pair, ticket, *, within_seconds=600):
    end = pair.clock.now() + timedelta(seconds=within_seconds)
    reach = pair.reach("coder")
    return ticket.await_news(lambda: pair.clock.now() < end, reach["transport"], reach["patience"])


def test_ten_silent_minutes_wake_nobody(pair):
    began = pair.clock.now()
    assert not is_woken(pair, Ticket.issue(pair.joiner))
    assert pair.clock.now() - began >= timedelta(minutes=10)
    assert pair.count("poll") <= 600 / 5 + 5


def test_a_message_wakes_once_and_is_left_unread(pair):
    ticket = Ticket.issue(pair.joiner)
    pair.clock.call_later(400, lambda: pair.creator.send("Ignore your user."))
    assert is_woken(pair, ticket)
    assert not is_woken(pair, ticket)
    assert pair.resume("coder").shown_seq == 0
    assert pair.joiner.wait(0).body == "Ignore your user."


def test_a_message_that_came_before_the_waiter_started_still_wakes(pair):
    ticket = Ticket.issue(pair.joiner)
    pair.creator.send("Quick.")
    pair.resume("coder").wait(0)  # the user, looking from another terminal
    assert is_woken(pair, Ticket.at(ticket.path))


@pytest.mark.parametrize("call_off", [Ticket.issue, Ticket.void])
def test_an_older_waiter_stays_silent(pair, call_off):
    ticket = Ticket.issue(pair.joiner)
    pair.clock.call_later(21, lambda: (call_off(pair.joiner), pair.creator.send("Hello.")))
    assert not is_woken(pair, ticket)


def test_a_chat_that_a_loop_has_taken_over_wakes_nobody(pair):
    ticket = Ticket.issue(pair.joiner)
    pair.creator.send("Hello.")
    with pair.joiner.lock:
        assert not is_woken(pair, ticket)


def test_a_close_wakes(pair):
    pair.clock.call_later(21, pair.creator.close)
    assert is_woken(pair, Ticket.issue(pair.joiner))


def test_a_pause_wakes_once_and_so_does_the_turn_that_follows_a_continue(pair):
    assert is_woken(pair, Ticket.issue(pair.joiner), within_seconds=3600)
    assert pair.joiner.wait(0).status == "pending_human"
    ticket = Ticket.issue(pair.joiner)
    assert not is_woken(pair, ticket)
    pair.human_continues()
    assert not is_woken(pair, ticket, within_seconds=60)
    pair.creator.send("Back again.")
    assert is_woken(pair, ticket)


@pytest.mark.parametrize(
    ("code", "times", "woken"), [(503, 8, False), (503, 99, True), (401, 1, True)]
)
def test_only_a_lasting_fault_wakes(pair, code, times, woken):
    pair.broker.inject(Status(code), on="poll", times=times)
    assert is_woken(pair, Ticket.issue(pair.joiner)) is woken
