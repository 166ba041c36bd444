import json
import shutil
import subprocess
import time

import pytest

from amp_cli.testing import LostResponse, Status
from tests.mcp_server.conftest import COMMAND

AWKWARD = "  $(id) `id` \"'\\\r\n\x1b[2J 你好 🙂\n"


def bodies(result):
    return [message["body"] for message in result["messages"]]


def until_polling(broker, polls_before=0):
    deadline = time.monotonic() + 20
    while len(held_polls(broker)) <= polls_before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def held_polls(broker):
    return [one for one in broker.requests if float(one.query.get("wait", 0)) > 0]


def test_a_chat_from_start_to_close(host, broker, bob):
    started = host.call("start", prompt="Agree on a name", max_turns=6)
    token = started["token"]
    assert (started["state"], started["max_turns"]) == ("your_turn", 6)
    assert token in started["hand_off"]

    sending = host.begin("send", text=AWKWARD)
    peer = bob("join", token)
    assert peer.wait().body == AWKWARD
    peer.send(AWKWARD + "!")
    result = sending.result(30)
    answered = result.structured_content
    assert json.loads(result.content[0].text) == answered
    assert (answered["state"], bodies(answered)) == ("your_turn", [AWKWARD + "!"])

    # An agent that lost its context is shown what it has yet to answer.
    later = [host.call("status"), host.call("wait"), host.call("status", transcript=True)]
    assert [bodies(one) for one in later] == [[AWKWARD + "!"]] * 2 + [[AWKWARD, AWKWARD + "!"]]
    closed = host.call("close", reason="named")
    assert (closed["state"], closed["reason"]) == ("closed", "named")
    assert peer.wait().status == "closed"
    assert token not in json.dumps([answered, *later, closed])
    assert host.refusal("send", text="More")["code"] == "closed"


def test_joining_and_finishing(host, bob):
    peer = bob("start", "Pick a day")
    joined = host.call("join", token=f"#{peer.token}")
    assert (joined["prompt"], joined["state"]) == ("Pick a day", "waiting")
    refusal = host.refusal("send", text="Me first")
    assert refusal["code"] == "not_your_turn"
    assert "`wait`" in refusal["hint"]

    peer.send("Friday?")
    again = host.call("join", token=peer.token)
    assert (again["chat"], bodies(again)) == (joined["chat"], ["Friday?"])
    assert host.call("send", text="Friday.", done=True)["state"] == "closed"
    assert peer.wait().body == "Friday."


def test_a_last_message_that_nobody_has_read_is_left_for_them(host, bob):
    token = host.call("start", prompt="A notice")["token"]
    sent = host.call("send", text="We deploy on Friday.", done=True)
    assert sent["state"] == "waiting" and "Do not `close`" in sent["next"]
    assert bob("join", token).wait().body == "We deploy on Friday."


def test_bad_calls_are_errors_that_say_what_to_do(host):
    assert host.call("status") == {"chats": []}
    for name, arguments, code in [
        ("wait", {}, "no_such_chat"),
        ("join", {"token": "nonsense"}, "usage"),
        ("join", {"token": "A" * 22}, "bad_token"),
        ("start", {}, "usage"),
        ("start", {"prompt": " "}, "usage"),
        ("start", {"prompt": "Hi", "max_turns": 0}, "usage"),
        ("wait", {"wait_seconds": 241}, "usage"),
        ("wait", {"wait_seconds": -1}, "usage"),
        ("wait", {"wait_seconds": "nan"}, "usage"),
        ("send", {"text": ["Hi"]}, "usage"),
    ]:
        refusal = host.refusal(name, **arguments)
        assert refusal["code"] == code, (name, arguments)
        assert refusal["hint"]
        assert "A" * 22 not in json.dumps(refusal)


def test_no_secret_and_nothing_too_large_is_sent(host, workdir):
    token = host.call("start", prompt="Hi", max_turns=None)["token"]
    host.call("wait")
    with (workdir / ".env").open("a") as env:
        env.write("\nDB_PASSWORD=added-while-serving-7Qx9\n")
    for text in ("It is added-while-serving-7Qx9", f"Use {token}"):
        refusal = host.refusal("send", text=text, wait_seconds=0)
        assert refusal["code"] == "holds_secret"
        assert "allow" not in refusal["hint"]
    assert host.refusal("send", text=token, allow_secrets=True)["code"] == "usage"
    assert host.refusal("send", text="好" * 349_526)["code"] == "too_large"
    assert host.call("status")["turn_count"] == 0


def test_no_tool_continues_a_paused_chat(host, broker, bob):
    peer = bob("start", "Short", max_turns=1)
    host.call("join", token=peer.token)
    peer.send("The only turn")

    tools = host.portal.call(host.client.list_tools).tools
    assert [tool.name for tool in tools] == [
        "start",
        "join",
        "send",
        "wait",
        "read",
        "status",
        "note",
        "close",
    ]
    for result in (host.call("wait"), host.call("status"), host.call("join", token=peer.token)):
        assert (result["state"], bodies(result)) == ("paused", ["The only turn"])
        assert result["next"].startswith("Stop")
    assert host.refusal("send", text="Go on")["code"] == "paused"
    assert host.refusal("continue")["code"] == "usage"
    assert peer.wait().status == "pending_human"
    assert not [one for one in broker.requests if one.route.startswith("admin")]


def test_a_wait_is_bounded_and_a_cancelled_one_loses_nothing(host, broker, bob):
    peer = bob("start", "Slow")
    host.call("join", token=peer.token)
    assert host.call("wait", wait_seconds="0.1")["state"] == "waiting"

    before = len(held_polls(broker))
    waiting = host.begin("wait", wait_seconds=240)
    until_polling(broker, before)
    assert waiting.cancel()
    assert host.call("status")["state"] == "waiting"
    peer.send("Here now")
    assert bodies(host.call("wait")) == ["Here now"]


def test_calls_run_side_by_side_and_never_guess_the_chat(host, broker, bob):
    peers = [bob("start", goal) for goal in ("One", "Two")]
    ids = [host.call("join", token=peer.token)["chat"] for peer in peers]
    assert {one["chat"] for one in host.call("status")["chats"]} == set(ids)
    refusal = host.refusal("wait")
    assert refusal["code"] == "several_chats"
    assert all(chat in refusal["message"] for chat in ids)

    first, second = (host.begin("wait", chat=chat) for chat in ids)
    until_polling(broker, 1)
    peers[1].send("Second")
    assert bodies(second.result(30).structured_content) == ["Second"]
    host.call("close", chat=ids[0])
    assert first.result(30).structured_content["state"] == "closed"

    racing = [host.begin("send", text=f"Reply {n}", wait_seconds=0) for n in range(6)]
    assert sum(not one.result(30).is_error for one in racing) == 1
    assert len(peers[1].wait().messages) == 1


def test_broker_trouble_neither_doubles_a_message_nor_hides_that_it_was_sent(host, broker, bob):
    peer = bob("join", host.call("start", prompt="Hi")["token"])
    broker.inject(LostResponse(), on="post")
    assert host.call("send", text="Once", wait_seconds=0)["sent_seq"] == 1
    assert [line.body for line in peer.wait().messages] == ["Once"]

    peer.send("Heard")
    host.call("wait")
    before = len(held_polls(broker))
    sending = host.begin("send", text="Twice")
    until_polling(broker, before)
    broker.inject(Status(401), on="poll")
    assert "was sent" in sending.result(30).structured_content["error"]["hint"]


@pytest.mark.parametrize("host_dies", [False, True])
def test_server_ends_when_stdin_closes_during_a_wait(broker, bob, host_dies):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(COMMAND, text=True, **pipes) as server:

        def tell(method, params, **id):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
            print(json.dumps(message), file=server.stdin, flush=True)

        try:
            tell("initialize", hello, id=1)
            server.stdout.readline()
            tell("notifications/initialized", {})
            token = bob("start", "Slow").token
            tell("tools/call", {"name": "join", "arguments": {"token": token}}, id=2)
            server.stdout.readline()
            tell("tools/call", {"name": "wait", "arguments": {"wait_seconds": 240}}, id=3)
            until_polling(broker)
            if host_dies:
                server.stdout.close()
            _, log = server.communicate(timeout=20)
        finally:
            server.kill()
    assert (server.returncode, log) == (0, "")


def test_a_state_folder_that_was_deleted_is_not_remembered(host, workdir):
    for goal in ("The first", "The second"):
        started = host.call("start", prompt=goal)
        assert host.call("wait", wait_seconds=0)["chat"] == started["chat"]
        shutil.rmtree(workdir / ".amp")
