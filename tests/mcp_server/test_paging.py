"""No result is longer than every host passes whole, and `read` gives all that was left out."""

import json

import pytest

LONG = "".join(f'{number} 行 "好"\n' for number in range(2000))
CODEX_CUTS_AT_BYTES = 10_000


def call(host, name, **arguments):
    result = host.call(name, **arguments)
    assert len(json.dumps(result, ensure_ascii=False).encode()) < CODEX_CUTS_AT_BYTES
    return result


def read(host, **where):
    part = call(host, "read", **where)
    more = part["next_offset"] and read(host, **where | {"offset": part["next_offset"]})
    return part["text"] + (more or "")


def test_a_long_goal_and_a_long_message_are_cut_and_say_so(host, bob):
    peer = bob("start", LONG[:5000])
    peer.send(LONG)
    joined = call(host, "join", token=peer.token)
    goal, message = joined["rest"]
    assert "`rest`" in joined["next"]
    assert joined["prompt"] + read(host, **goal) == LONG[:5000]
    assert joined["messages"][0]["body"] + read(host, **message) == LONG


def test_a_long_transcript_keeps_its_end_and_names_what_is_left_out(host, bob):
    peer = bob("start", "Count", max_turns=100)
    host.call("join", token=peer.token)
    for number in range(1, 60, 2):
        peer.send(f"Number {number}")
        host.call("send", text=f"Number {number + 1}", wait_seconds=0)
        peer.wait()
    shown = call(host, "status", transcript=True)
    first, *_, last = shown["messages"]
    assert (last["body"], "rest" in shown) == ("Number 60", False)
    assert f"before seq {first['seq']}" in shown["next"]
    assert read(host, seq=1) == "Number 1"


def test_a_list_of_chats_with_long_goals_fits(host):
    started = {host.call("start", prompt=LONG[:5000])["chat"] for _ in range(3)}
    assert {one["chat"] for one in call(host, "status")["chats"]} == started


def test_files_and_the_result_can_be_read_with_no_other_tool(host, bob, tmp_path):
    for name, content in (("log.txt", LONG), ("shot.png", "\udc89PNG"), ("api.md", LONG + "End")):
        (tmp_path / name).write_text(content, "utf-8", "surrogateescape", newline="")
    peer = bob("start", "Agree")
    peer.send(attach=[tmp_path / "log.txt", tmp_path / "shot.png"], propose=tmp_path / "api.md")
    log, shot, _ = call(host, "join", token=peer.token)["messages"][0]["attachments"]
    assert read(host, file=log["path"]) == LONG
    assert "not UTF-8" in host.refusal("read", file=shot["path"])["message"]
    assert read(host) == LONG + "End"
    closed = call(host, "send", agree=True)
    assert (closed["reason"], "result" in closed) == ("agreed", False)
    assert read(host, **closed["rest"][0]) == LONG + "End"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [({"file": ".env"}, "usage"), ({"seq": 7}, "usage"), ({"seq": -1}, "usage"), ({}, "no_result")],
)
def test_read_reaches_nothing_but_the_chat(host, arguments, code):
    host.call("start", prompt="Hi")
    assert host.refusal("read", **arguments)["code"] == code
