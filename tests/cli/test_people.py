"""What a person needs of the commands: time to join, questions, and chats to find and erase."""

import sys
from datetime import datetime
from pathlib import Path

import pytest

import amp_cli
from amp_cli.testing import DroppedRequest, FakeBroker

HOUR = 3600


def facts(amp, folder, command="status", *more):
    return amp("-C", folder, command, "--json", *more).events[0]


@pytest.fixture
def asking():
    Path("ask.py").write_text(
        "import json; notes = json.loads(input())['notes']\n"
        "print(notes[-1] + '\\n[[done]]' if notes else '[[ask]]\\nMay I offer 40?')"
    )
    return ["--exec", f"'{Path(sys.executable).as_posix()}' ../ask.py"]


@pytest.fixture
def timed(request, workdir):
    """A broker whose clock the test moves, with the workdirs `a` and `b`."""
    with FakeBroker(stock=request.param == "stock") as fake, fake.serve():
        for name in "ab":
            fake.workdir(workdir / name, f"agent-{name}")
        yield fake


def test_a_script_gets_the_question_and_exit_3_until_a_note_answers_it(amp, token, asking):
    ran = amp("-C", "a", "resume", "--json", "--result", "out", *asking)
    chat = facts(amp, "a")["chat"]
    assert (ran.status, ran.events) == (
        3,
        [{"event": "question", "chat": chat, "body": "May I offer 40?"}],
    )
    assert f"amp note --chat {chat}" in amp("-C", "a", "resume").err
    assert "May I offer 40?" in amp("-C", "a", "status").out
    assert "waiting for a person" in amp("-C", "b", "wait", "--timeout", "0").err
    amp("-C", "a", "startchat", "--detach", "Another")
    assert "asks you" in amp("-C", "a", "chats").out
    assert facts(amp, "a", "note", "--chat", chat, "Offer 35.")["answered"] == "May I offer 40?"
    amp("-C", "a", "resume", "--chat", chat)
    heard = amp("-C", "b", "transcript").out
    assert "Offer 35." in heard and "offer 40" not in heard


def test_a_process_that_stays_goes_on_after_a_note(amp, spawn, token, asking):
    process = spawn("-C", "a", "resume", "--json", "--stay", *asking)
    assert b'"question"' in process.stdout.readline()
    amp("-C", "a", "note", "Offer 35.")
    assert process.wait(30) == 0
    assert b"Offer 35." in process.stdout.read()


@pytest.mark.parametrize("timed", ["bundled"], indirect=True)
def test_the_invite_lasts_a_day_and_the_time_limit_starts_at_the_join(amp, timed):
    ran = amp("-C", "a", "startchat", "--detach", "--json", "--ttl", "10m", "The goal")
    assert "its own limits" not in ran.err
    timed.clock.advance(23 * HOUR)
    assert amp("-C", "b", "joinchat", "--detach", ran.events[0]["hand_off"]).status == 0
    timed.clock.advance(599)
    assert facts(amp, "b")["status"] == "open"
    timed.clock.advance(1)
    assert facts(amp, "b")["reason"] == "ttl"


@pytest.mark.parametrize(
    ("timed", "lasts"), [("bundled", 24 * HOUR), ("stock", HOUR / 2)], indirect=["timed"]
)
def test_the_hand_off_says_when_it_runs_out_and_a_latecomer_what_to_ask(amp, timed, lasts):
    started = facts(amp, "a", "startchat", "--detach", "The goal")
    expires_at = datetime.fromisoformat(started["expires_at"])
    assert (expires_at - timed.clock.now()).total_seconds() == lasts
    assert f"runs out on {expires_at.astimezone():%Y-%m-%d %H:%M} UTC" in started["hand_off"]
    timed.clock.advance(lasts)
    for folder in ("b", ".") if started["invite"] else ("b",):
        late = amp("-C", folder, "joinchat", "--detach", started["hand_off"])
        assert late.status == 3 and "Ask whoever invited you to run `amp continue`" in late.err
    assert "nobody joined" in amp("-C", "a", "status").out
    timed.set_password("agent-a", "correct horse")
    amp("-C", "a", "login", "-u", "agent-a", stdin=b"correct horse")
    assert amp("-C", "a", "continue").status == 0
    assert amp("-C", "b", "joinchat", "--detach", started["hand_off"]).status == 0


def test_a_guest_at_a_pause_is_told_whom_it_waits_for(amp, broker):
    link = facts(amp, "a", "startchat", "--detach", "--max-turns", "1", "The goal")["invite"]
    amp("joinchat", "--detach", link)
    amp("-C", "a", "send", "Hello")
    ran = amp("wait")
    assert ran.status == 3 and "only the owner of agent-a" in ran.err
    assert "amp continue" not in ran.err
    assert "ask the operator who invited you" in amp("continue").err


def test_a_message_is_unread_until_it_is_shown_and_looking_tells_the_peer_nothing(amp, token):
    assert facts(amp, "a")["peer_read"] is None
    amp("-C", "a", "send", "Hello")
    for command in ("chats", "status", "chats"):
        seen = facts(amp, "b", command)
        assert (seen["unread"], seen["turn"]) == (1, "yours")
    assert facts(amp, "a")["peer_read"] is False
    assert "not yet" in amp("-C", "a", "status").out
    amp("-C", "b", "wait")
    assert facts(amp, "b", "chats")["unread"] == 0
    ours = facts(amp, "a")
    assert ours["peer_read"] and ours["peer_read_at"] >= ours["sent_at"]


def test_a_last_message_can_be_read_after_the_close(amp, token):
    amp("-C", "a", "send", "--done", "Bye")
    assert facts(amp, "a")["peer_read"] is False
    amp("-C", "b", "wait")
    assert facts(amp, "a")["peer_read"] is True
    assert facts(amp, "a", "chats")["peer_read"] is not False


def test_what_the_loop_has_shown_is_not_unread(amp, token, agent):
    amp("-C", "a", "send", "--done", "Bye")
    assert facts(amp, "b", "chats")["unread"] == 1
    amp("-C", "b", "resume", *agent(9))
    assert facts(amp, "b", "chats")["unread"] == 0


def test_chats_and_messages_have_dates(amp, token):
    sent = datetime.fromisoformat(facts(amp, "a", "send", "Hello")["time"])
    for command in ("chats", "status", "transcript"):
        assert f"{sent.astimezone():%Y-%m-%d %H:%M}" in amp("-C", "a", command).out


def test_chats_shows_the_saved_copy_when_the_broker_is_away(amp, broker, token):
    broker.inject(DroppedRequest(), times=9)
    ran = amp("-C", "a", "chats")
    assert ran.status == 0 and "your turn?" in ran.out and "saved copy" in ran.err


def test_search_takes_words_in_any_order_from_anywhere_in_a_chat(amp, token):
    Path("a/Budget.csv").write_text("1,2\n")
    amp("-C", "a", "send", "--attach", "Budget.csv", "We page the ORDERS by Straße cursor.")
    chat = facts(amp, "b")["chat"]
    amp("-C", "b", "close")
    amp("-C", "b", "startchat", "--detach", "Orders for lunch")

    def found(words):
        return [one["chat"] for one in amp("-C", "b", "chats", "--json", "--search", words).events]

    for words in ("cursor orders", "STRASSE", "goal budget.csv", chat[:6], "agent-a"):
        assert found(words) == [chat]
    assert (len(found("orders")), found("cursor lunch"), found("%")) == (2, [], [])
    assert "Straße cursor" in amp("-C", "b", "chats", "--search", "cursor").out
    assert [one["chat"] for one in amp_cli.chats("cursor", workdir="b")] == [chat]


def test_forget_leaves_no_word_of_a_chat_on_the_disk(amp, token):
    Path("a/plan.txt").write_text("zebra in a file")
    chat = facts(amp, "b")["chat"]
    with amp_cli.resume(workdir="b") as open_elsewhere:
        amp("-C", "a", "send", "--attach", "plan.txt", "zebra in a message " * 400)
        amp("-C", "b", "wait")
        amp("-C", "b", "note", "zebra in a note")
        amp("-C", "b", "send", "zebra in a reply")
        kept = facts(amp, "b", "startchat", "--detach", "Another")["chat"]
        assert facts(amp, "b", "forget", chat)["code"] == "still_open"
        amp("-C", "a", "close")
        assert facts(amp, "b", "forget", chat) == {"event": "forgotten", "chat": chat}
        files = [path for path in Path("b").rglob("*") if path.is_file()]
        assert [path for path in files if b"zebra" in path.read_bytes()] == []
        with pytest.raises(amp_cli.AmpError, match="forgotten"):
            open_elsewhere.wait(0)
    assert [one["chat"] for one in amp_cli.chats(workdir="b")] == [kept]
    assert "zebra" in amp("-C", "a", "transcript").out


def test_forget_needs_an_id_and_leaves_a_running_chat_alone(amp, token):
    assert amp("-C", "a", "forget", "--force", "").status == 2
    with amp_cli.resume(workdir="a") as chat, chat.lock:
        assert facts(amp, "a", "forget", "--force", chat.id)["code"] == "seat_busy"
    assert amp_cli.forget(chat.id, workdir="a", force=True) == chat.id


def test_a_scripts_close_is_recorded_as_its_agents(amp, broker, token):
    amp("-C", "b", "close")
    seen, address = facts(amp, "a"), facts(amp, "b")["me"]
    assert seen["closed_by"] == {"address": address, "person": False}
    assert seen["reason"] != "human"
    assert f"Closed by {address}." in amp("-C", "a", "wait").err


def test_a_chat_is_named_by_the_start_of_its_id_or_as_the_peer_knows_it(amp, token):
    chat = facts(amp, "a")["chat"]
    for typed in (chat, chat[:4], chat.upper()):
        assert facts(amp, "b", "status", "--chat", typed)["chat"] == f"{chat}j"
    assert facts(amp, "b", "status", "--chat", chat[:3])["code"] == "no_such_chat"


def test_the_start_of_two_ids_is_never_guessed(amp):
    with amp_cli.start("Goal") as chat:
        amp_cli.join(chat.token).disconnect()
    assert facts(amp, ".", "forget", "--force", chat.id[:4])["code"] == "several_chats"
    assert facts(amp, ".", "status", "--chat", chat.id)["chat"] == chat.id
