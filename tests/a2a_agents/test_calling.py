import asyncio
import os
import shlex
import subprocess
import sys
from pathlib import Path
from threading import Event

import pytest
from a2a import types
from google.protobuf.json_format import ParseDict
from starlette.responses import RedirectResponse, Response

import amp_cli
from amp_cli.a2a import calling, client
from amp_cli.errors import UsageError
from amp_cli.mcp.chat import Chats
from tests.a2a_agents.conftest import echo, text

TOKEN = "correct-horse-battery-staple"


def said(remote):
    return [message.parts[0].text for message in remote.heard]


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(calling, "SEARCH_SECONDS", (0, 0.2))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"binding": "HTTP+JSON"},
        {"version": "0.3"},
        {"version": "0.3", "binding": "HTTP+JSON"},
        {"tasks": False},
    ],
    ids=str,
)
def test_a_chat_of_several_turns_carries_a_file_both_ways(remote, how):
    server, data = remote(**how), os.urandom(300_000)
    Path("scan.png").write_bytes(data)
    with amp_cli.start("Fix a date", to=server.url) as chat:
        chat.send("Monday?")
        assert chat.wait().body == "The goal of this chat: Fix a date\n\nMonday?"
        chat.send("Here it is", attach=["scan.png"])
        [reply] = chat.wait().messages
        assert Path(reply.attachments[0].path).read_bytes() == data
        chat.send("长" * 9000)
        assert chat.wait().body == "长" * 9000
    assert len({message.context_id for message in server.heard}) == 1


def test_the_status_that_we_answered_is_not_taken_for_the_next_reply(remote):
    async def slow(task, message):
        await task.add_artifact(text(f"notes on {message.parts[0].text}"))
        await asyncio.sleep(0.2)
        await task.requires_input(task.new_agent_message(text("And?")))

    with amp_cli.start("one", to=remote(slow).url) as chat:
        for word in ("one", "two", "three"):
            chat.send(word)
            assert chat.wait().body == f"notes on {word}\n\nAnd?"


async def in_chunks(task, message):
    await task.add_artifact(text("forty"), artifact_id="a")
    await task.add_artifact(text("-two"), artifact_id="a", append=True)
    await task.complete()


async def said_twice(task, message):
    await task.add_artifact(text("forty-two"))
    await task.complete(task.new_agent_message(text("forty-two")))


async def only_in_history(task, message):
    await task.start_work(task.new_agent_message(text("forty-two")))
    await task.complete()


async def after_a_thought(task, message):
    thought = types.Part(text="Six times nine?", metadata={"adk_thought": True})
    await task.add_artifact([thought, *text("forty-two")])
    await task.complete()


@pytest.mark.parametrize("script", [in_chunks, said_twice, only_in_history, after_a_thought])
def test_a_reply_is_found_wherever_it_is(amp, remote, script):
    ran = amp("ask", "--to", remote(script).url, "What is it?")
    assert (ran.status, ran.out) == (0, "forty-two\n")


def test_a_data_part_answers_a_schema(remote):
    async def script(task, message):
        await task.add_artifact([ParseDict({"data": {"minutes": 60}}, types.Part())])
        await task.complete(task.new_agent_message(text("Here you are.")))

    schema = {"properties": {"minutes": {"type": "integer"}}}
    assert amp_cli.ask_contact(remote(script).url, "How long?", schema=schema) == {"minutes": 60}


def test_a_completed_task_is_followed_by_a_new_one_in_its_context(remote):
    server = remote(said_twice)
    with amp_cli.start("one", to=server.url) as chat:
        for word in ("one", "two"):
            chat.send(word)
            assert chat.wait().your_turn
        chat.close()
    amp_cli.ask_contact(server.url, "three", after=chat.id)
    assert len({one.task_id for one in server.heard}) == 3
    assert len({one.context_id for one in server.heard}) == 1


@pytest.mark.parametrize("ending", ["failed", "reject", "requires_auth"])
def test_a_bad_ending_is_reported_with_its_reason(amp, remote, ending):
    async def script(task, message):
        await getattr(task, ending)(task.new_agent_message(text("No budget\x1b[2J")))

    ran = amp("ask", "--to", remote(script).url, "Book it")
    assert (ran.status, ran.out) == (4, "")
    assert "No budget" in ran.err and "\x1b" not in ran.err


def test_a_task_that_ends_with_nothing_is_no_answer(amp, remote):
    ran = amp("ask", "--to", remote(lambda task, message: task.complete()).url, "Book it")
    assert ran.status == 4 and "No answer came" in ran.err


@pytest.mark.parametrize(("ending", "status"), [("failed", 4), ("reject", 4), ("complete", 0)])
def test_a_whole_chat_fails_if_its_task_does(amp, remote, ending, status):
    server = remote(lambda task, message: getattr(task, ending)())
    command = shlex.join([Path(sys.executable).as_posix(), "-c", "print('Book it')"])
    assert amp("startchat", "--to", server.url, "--exec", command, "Trains").status == status
    assert amp("wait").status == status


@pytest.mark.parametrize("command", [["wait"], ["send", "Hello"], ["close"]])
def test_a_chat_that_has_lost_its_data_folder_says_so(amp, remote, monkeypatch, tmp_path, command):
    amp("startchat", "--to", remote().url, "--detach", "Trains")
    monkeypatch.setenv("AMP_HOME", str(tmp_path / "another"))
    ran = amp(*command)
    assert (ran.status, "AMP_HOME" in ran.err) == (5, True), ran.err


def test_mcp_calls_only_an_agent_that_its_user_has_saved(amp, remote):
    server, tools = remote(), Chats(Path.cwd())
    with pytest.raises(UsageError) as refused:
        tools.call("start", {"prompt": "Hello", "to": server.url}, Event())
    assert "amp contacts add" in refused.value.hint
    amp("contacts", "add", "travel", server.url)
    tools.call("start", {"prompt": "Hello", "to": "travel"}, Event())
    assert tools.call("send", {"text": "Hello"}, Event())["messages"][0]["body"] == "Hello"


def test_one_step_commands_need_no_process_between_them(amp, remote):
    async def slow(task, message):
        await asyncio.sleep(0.3)
        await echo(task, message)

    server = remote(slow)
    assert amp("startchat", "--detach", "--to", server.url, "Hello").status == 0
    assert amp("send", "Hello").status == 0
    assert "Hello" in amp("wait").out
    assert amp("close").status == 0
    assert server.canceled == [server.heard[0].task_id]


def test_the_loop_stops_at_the_turn_cap_and_resumes(amp, agent, remote):
    server = remote(tasks=False)
    assert amp("startchat", "--to", server.url, "--max-turns", 3, "Count", *agent(5)).status == 3
    assert len(server.heard) == 2
    assert amp("continue").status == 0
    assert amp("resume").status == 0
    assert len(server.heard) == 3
    assert [event["seq"] for event in amp("transcript", "--json").events if "seq" in event] == [
        *range(1, 6)
    ]


def test_the_agent_can_agree_to_a_file(remote):
    async def script(task, message):
        assert "[[agree]]" in message.parts[0].text
        await task.complete(task.new_agent_message(text("Fine.\n[[agree]]")))

    Path("plan.bin").write_bytes(data := os.urandom(100))
    settings = amp_cli.Settings(result_file="out.bin")
    with amp_cli.start("Plan", to=remote(script).url, settings=settings) as chat:
        chat.send(propose="plan.bin")
        assert chat.wait().status == "closed"
    assert Path("out.bin").read_bytes() == data


def test_the_token_goes_only_to_the_named_origin(amp, remote):
    other = remote()

    async def script(task, message):
        await task.complete(task.new_agent_message([types.Part(url=f"{other.url}/report")]))

    server = remote(script, named=other.url)
    assert amp("contacts", "add", "bot", server.url, "--token", stdin=TOKEN.encode()).status == 0
    for who in ("bot", server.url):
        assert f"did not fetch: {other.url}/report" in amp("ask", "--to", who, "Report").out
    server.meddle = RedirectResponse(other.url)
    assert "redirect" in amp("ask", "--to", "bot", "Report").err
    assert (server.tokens, other.tokens) == ({f"Bearer {TOKEN}".encode()}, set())
    assert TOKEN not in amp("contacts", "list").out + amp("chats", "--json").out


@pytest.mark.parametrize("source", ["book", "variable"])
def test_the_token_is_a_secret(amp, remote, monkeypatch, source):
    server = remote()
    if source == "book":
        amp("contacts", "add", "bot", server.url, "--token", stdin=TOKEN.encode())
    else:
        monkeypatch.setenv("AMP_CONTACT_BOT", f"{server.url} {TOKEN}")
    assert amp("ask", "--to", "bot", f"Use {TOKEN} please").status == 7
    assert amp("ask", "--to", "bot", "Hello").status == 0
    assert (said(server), server.tokens) == (["Hello"], {f"Bearer {TOKEN}".encode()})


def losing_the_answer(server, *, delivered):
    async def ignore(message):
        pass

    async def meddle(scope, receive, send):
        server.meddle = None
        if delivered:
            await server.router(scope, receive, ignore)
        await Response(status_code=502)(scope, receive, send)

    server.meddle = meddle


def test_a_send_whose_answer_was_lost_is_found_in_the_task(remote):
    server = remote()
    with amp_cli.start("one", to=server.url) as chat:
        for word in ("one", "two"):
            losing_the_answer(server, delivered=True)
            chat.send(word)
            assert chat.wait().body == word
    assert said(server) == ["one", "two"]


@pytest.mark.parametrize("delivered", [True, False])
def test_a_send_that_cannot_be_settled_is_never_repeated(amp, remote, delivered):
    server = remote(tasks=False)
    amp("startchat", "--detach", "--to", server.url, "Pay")
    losing_the_answer(server, delivered=delivered)
    for _ in range(2):
        ran = amp("send", "Pay")
        assert ran.status == 5 and "not known whether the message was sent" in ran.err
    assert amp("send", "Pay, unless you have").status == 0
    assert said(server) == [*["Pay"] * delivered, "Pay, unless you have"]


def test_an_agent_that_holds_the_send_cannot_outlast_the_timeout(amp, remote, monkeypatch):
    monkeypatch.setattr(calling, "ANSWER_TIMEOUT_SECONDS", 0)
    server = remote()

    async def hold(scope, receive, send):
        server.meddle = None
        while (await receive())["type"] != "http.disconnect":
            pass

    server.meddle = hold
    ran = amp("ask", "--to", server.url, "--timeout", 1, "Hello")
    assert ran.status == 5 and "no answer in 1 seconds" in ran.err


def test_review_holds_a_message_back(remote):
    class Reviewer(amp_cli.Audience):
        def review(self, reply):
            assert not server.heard
            return amp_cli.Reply("Edited", done=True)

    server, settings = remote(), amp_cli.Settings(review=True)
    with amp_cli.start("Edited", to=server.url, settings=settings) as chat:
        amp_cli.run(chat, lambda turn: "A first draft", audience=Reviewer())
    assert said(server) == ["Edited"]


def test_a_send_that_was_turned_away_is_tried_again(remote):
    server = remote()

    async def busy(*asgi):
        server.meddle = None
        await Response(status_code=429)(*asgi)

    server.meddle = busy
    assert amp_cli.ask_contact(server.url, "Hello") == "Hello"
    assert said(server) == ["Hello"]


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (Response(status_code=401), "wants a token"),
        (Response("<html>"), "not known whether"),
        (Response('{"result": 7}'), "not known whether"),
        (Response('{"error": {"code": -32005, "message": "Text only"}}'), "refused: Text only"),
        (Response(b" " * 20_000), "its answer is over"),
    ],
)
def test_strange_answers_get_a_clear_error(amp, remote, monkeypatch, answer, complaint):
    monkeypatch.setattr(client, "MAX_JSON_BYTES", 10_000)
    server = remote()
    server.meddle = answer
    ran = amp("ask", "--to", server.url, "Hello")
    assert ran.status == 5 and complaint in ran.err


def test_a_url_with_no_card_opens_no_chat(amp, remote):
    ran = amp("startchat", "--detach", "--to", f"{remote().url}/docs", "Hello")
    assert ran.status == 5 and "not an A2A agent's card" in ran.err
    assert amp("chats", "--json").out == ""


def test_the_cards_own_url_names_the_agent(remote):
    assert amp_cli.ask_contact(f"{remote().url}/.well-known/agent-card.json", "Hi") == "Hi"


def test_other_commands_load_none_of_the_sdk(amp, remote):
    amp("ask", "--to", remote().url, "Hello")
    for command in (["contacts", "list"], ["transcript"], ["startchat", "--detach", "Hi"]):
        words = [sys.executable, "-X", "importtime", "-m", "amp_cli", *command]
        loaded = subprocess.run(words, capture_output=True, text=True, check=True).stderr
        assert "amp_cli" in loaded and "protobuf" not in loaded
