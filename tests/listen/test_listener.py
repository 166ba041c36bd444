"""A listener and its callers, through the Python API."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier, Event

import pytest

import amp_cli
from amp_cli import ask_contact
from amp_cli.client.contacts import NotInvited
from amp_cli.errors import BadKey, HoldsSecret, NoAnswer, SeatBusy, UsageError
from amp_cli.listen import answering, contacts
from amp_cli.runtimes.prompt import render
from amp_cli.testing import DroppedRequest, LostResponse
from tests.listen.conftest import until


def shout(turn):
    return turn.messages[-1].body.upper()


def test_a_question_is_answered_and_its_chat_closed(office):
    link = office.invite("ada")
    office.listen(shout)
    assert ask_contact(link, "which port?", workdir="ada") == "WHICH PORT?"
    assert until(lambda: office.log.endings) == ["answered"]
    assert office.log.lines == [("ada", "which port?"), ("ada", "WHICH PORT?")]


def test_a_question_waits_a_day_for_the_listener(office):
    with pytest.raises(NoAnswer, match="No answer came in 0 seconds"):
        ask_contact(office.invite("ada"), "still there?", workdir="ada", timeout_seconds=0)
    office.broker.clock.ahead += timedelta(days=1)
    office.listen(shout)
    with amp_cli.resume(workdir="ada") as chat:
        assert chat.wait().body == "STILL THERE?"


def test_a_schema_and_a_file_go_with_a_question(office, workdir):
    link = office.invite("ada")
    (workdir / "ada/data.bin").write_bytes(bytes(range(256)) * 300)

    def measure(turn):
        size = len((workdir / turn.messages[0].attachments[0].path).read_bytes())
        return str(size) if len(turn.messages) > 1 else "Quite large!"

    office.listen(measure)
    asked = {"attach": ["data.bin"], "schema": {"type": "integer"}, "workdir": "ada"}
    assert ask_contact(link, "How large?", **asked) == 76800


def test_many_questions_at_once_are_each_answered_once(office):
    links, composed = {f"c{n}": office.invite(f"c{n}") for n in range(5)}, []

    def note(turn):
        composed.append((turn.peer, *(message.body for message in turn.messages)))
        return shout(turn)

    office.listen(note)
    asked = [(name, f"{name} asks {n}") for n in range(5) for name in links]
    with ThreadPoolExecutor(len(asked)) as pool:
        answers = pool.map(lambda one: ask_contact(links[one[0]], one[1], workdir=one[0]), asked)
        assert list(answers) == [question.upper() for _, question in asked]
    assert Counter(composed) == Counter((f"{name}@contact", text) for name, text in asked)


def test_chats_run_side_by_side_and_a_busy_contact_holds_nobody_up(office):
    links, order, both = {name: office.invite(name) for name in ("ada", "bo")}, [], Barrier(2)
    for name in ("ada", "ada", "ada", "ada", "bo"):
        with pytest.raises(NoAnswer):
            ask_contact(links[name], "hello", workdir=name, timeout_seconds=0)

    def meet(turn):
        order.append(turn.peer)
        if len(order) <= 2:
            both.wait(20)
        return "Hello."

    office.listen(meet, max_chats=2)
    until(lambda: len(order) == 5)
    assert sorted(order[:2]) == ["ada@contact", "bo@contact"]
    assert not office.log.errors


def test_a_runaway_caller_is_cut_off_until_the_next_day(office):
    ada, bo = office.invite("ada"), office.invite("bo")
    with office.listen(shout, max_replies=2):
        assert [ask_contact(ada, text, workdir="ada") for text in "ab"] == ["A", "B"]
    office.listen(shout, max_replies=2)  # the count outlasts a restart
    with pytest.raises(NoAnswer, match="over the limit of 2 replies"):
        ask_contact(ada, "c", workdir="ada")
    assert ask_contact(bo, "d", workdir="bo") == "D"
    office.broker.clock.ahead += timedelta(days=1)
    assert ask_contact(ada, "e", workdir="ada") == "E"


def test_removing_a_contact_ends_the_chat_that_is_being_answered(office):
    link, began, go_on = office.invite("ada"), Event(), Event()
    office.listen(lambda turn: began.set() or (go_on.wait(20) and "Too late."))
    with amp_cli.start("A goal", to=link, workdir="ada") as chat:
        chat.send("Hello?")
        assert began.wait(20)
        assert contacts.revoke(office.folder, "ada")
        go_on.set()
        with pytest.raises(BadKey, match="taken back your seat"):
            chat.wait()
        chat.close()
    assert [one["status"] for one in amp_cli.chats(workdir="ada")] == ["closed"]
    with pytest.raises(NotInvited):
        ask_contact(link, "Hello again?", workdir="ada")
    assert until(lambda: office.log.endings) == ["contact removed"]
    assert office.log.lines == [("ada", "Hello?")]


@pytest.mark.parametrize(("failures", "outcome"), [(2, "Here."), (3, None)])
def test_a_failing_agent_is_tried_again_and_then_the_caller_is_told(
    office, monkeypatch, failures, outcome
):
    monkeypatch.setattr(answering, "RETRY_SECONDS", (0, 0))
    link, tries = office.invite("ada"), []

    def flaky(turn):
        tries.append(turn)
        if len(tries) <= failures:
            raise OSError("a private detail")
        return "Here."

    office.listen(flaky)
    if not outcome:
        with pytest.raises(NoAnswer, match="could not answer") as told:
            ask_contact(link, "Hello?", workdir="ada")
        assert "private" not in str(told.value)
    assert ask_contact(link, "Hello?", workdir="ada") == "Here."
    assert "a private detail" in office.log.errors[0].message


def test_lost_requests_open_one_chat_and_post_one_answer(office):
    link = office.invite("ada")
    office.listen(shout)
    office.broker.inject(LostResponse(), on="call")
    office.broker.inject(DroppedRequest(), on="calls")
    office.broker.inject(LostResponse(), on="post", times=2)
    assert ask_contact(link, "once", workdir="ada") == "ONCE"
    assert until(lambda: office.log.endings) == ["answered"]
    assert office.log.lines == [("ada", "once"), ("ada", "ONCE")]


def test_after_carries_on_for_both_sides_and_for_nobody_else(office):
    ada, bo, turns = office.invite("ada"), office.invite("bo"), []
    office.listen(lambda turn: turns.append(turn) or f"Answer {len(turns)}")
    ask_contact(ada, "My colour is teal.", workdir="ada")
    with amp_cli.resume(workdir="ada") as first:
        pass
    with amp_cli.start("Colours", to=ada, after=first.id, workdir="ada") as second:
        amp_cli.ask(second, "Which was it?")
        said = [one.body for one in second.earlier() if one.seq]
    assert said == ["My colour is teal.", "Answer 1"]
    assert 'PEER earlier message from "ada@contact"\nMy colour is teal.' in render(turns[1])
    ask_contact(ada, "And now?", after=second.id, workdir="ada")
    assert len([one for one in turns[2].earlier if one.seq]) == 4
    with pytest.raises(UsageError, match="not held through this link"):
        ask_contact(bo, "What did ada say?", after=first.id, workdir="ada")
    ask_contact(bo, "What did ada say?", workdir="bo")
    assert "teal" not in render(turns[3])


def test_after_works_with_a_token_too(office, workdir):
    for name in ("a", "b", "c"):
        office.broker.workdir(workdir / name, name)
    with amp_cli.start("First", workdir="a") as first, amp_cli.join(first.token, workdir="b") as b:
        first.send("Teal.")
        b.wait()
    for name, expected in (("b", ["First", "Teal."]), ("c", [])):
        with (
            amp_cli.start("Second", after=first.id, workdir="a") as second,
            amp_cli.join(second.token, workdir=name) as other,
        ):
            assert [one.body for one in other.earlier()] == expected


def test_a_question_with_a_secret_opens_no_chat(office):
    link = office.invite("ada")
    with pytest.raises(HoldsSecret):
        ask_contact(link, f"{'word ' * 36}{office.invite('bo')}", workdir="ada")
    assert "call" not in [request.route for request in office.broker.requests]


def test_one_listener_to_a_workdir(office):
    office.listen(shout)
    with pytest.raises(SeatBusy, match="already listening"):
        office.listen(shout)


def test_a_call_is_never_taken_for_the_owners_own_chat(office):
    link = office.invite("ada")
    office.listen(shout)
    with amp_cli.start("Mine", workdir="owner") as own:
        own.close()
    with amp_cli.start("Theirs", to=link, workdir="ada") as chat:
        amp_cli.ask(chat, "hello")
    with amp_cli.resume(workdir="owner") as meant:
        assert meant.id == own.id


def test_what_the_listener_has_shown_is_not_unread(office):
    link = office.invite("ada")
    office.listen(lambda turn: "[[done]]")
    with pytest.raises(NoAnswer):
        ask_contact(link, "Anything else?", workdir="ada")
    until(lambda: office.log.endings)
    assert [one["unread"] for one in amp_cli.chats(workdir=office.folder)] == [0]
