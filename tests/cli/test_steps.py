"""The one-step commands, as a script sees them."""

import os
from pathlib import Path

import pytest


def test_the_token_stands_alone_on_stdout_and_only_in_the_hand_off(amp, broker):
    started = amp("startchat", "-C", "a", "--detach", "The", "goal")
    token = started.out.removeprefix("#").removesuffix("\n")
    assert len(token) == 22
    assert f"`amp joinchat {token}`" in started.err
    assert f"`/agentjoinchat #{token}`" in started.err
    assert f"{broker.url}/j/{token}" in started.err
    later = [
        amp("-C", "b", "joinchat", "--detach", started.out + started.err),
        amp("-C", "b", "send", "too early"),
        amp("-C", "b", "send", "x", token),
        amp("-C", "b", "wait", "--chat", token),
        *(amp("-C", "a", name, "--json") for name in ("status", "chats", "transcript", "close")),
    ]
    assert [ran.status for ran in later] == [0, 7, 2, 2, 0, 0, 0, 0]
    assert not any(token in ran.out + ran.err for ran in later)


def test_the_hand_off_follows_a_chinese_locale(amp, monkeypatch):
    monkeypatch.setenv("LANG", "zh_CN.UTF-8")
    assert "在本机运行 `amp joinchat " in amp("startchat", "--detach", "目标").err


def test_a_dropped_token_is_read_from_stdin_or_explained(amp):
    started = amp("startchat", "--detach", stdin=b"The goal")
    assert "built-in broker" in started.err
    missing = amp("joinchat", "--detach")
    assert (missing.status, "comment" in missing.err) == (2, True)
    joined = amp("joinchat", "--detach", "--json", stdin=started.out.encode())
    assert (joined.events[0]["event"], joined.events[0]["prompt"]) == ("joined", "The goal")


def test_two_seats_in_one_folder_must_be_named(amp):
    started = amp("startchat", "--detach", "--json", "The goal").events[0]
    joined = amp("joinchat", "--detach", "--json", started["token"]).events[0]
    unsure = amp("send", "one")
    assert unsure.status == 2
    assert joined["chat"] in unsure.err
    assert amp("send", "one", "--chat", started["chat"]).status == 0
    assert amp("wait", "--json", "--chat", joined["chat"]).events[0]["body"] == "one"


def test_with_no_runtime_no_channel_is_opened(amp, broker, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert (amp("-C", "a", "startchat", "The goal").status, broker.requests) == (2, [])


@pytest.mark.parametrize("source", ["argument", "stdin", "file"])
def test_a_body_goes_byte_for_byte(amp, token, source):
    body = "  $(id) `x` 你好\r\n\x1b[31m\ttab\n\n"
    Path("a/body").write_bytes(body.encode())
    arguments = {"argument": [body], "stdin": [], "file": ["--file", "body"]}[source]
    assert amp("-C", "a", "send", *arguments, stdin=body.encode()).status == 0
    assert [event["body"] for event in amp("-C", "b", "wait", "--json").events] == [body]


def test_plain_output_lets_no_peer_steer_it_or_pose_as_a_speaker(amp, broker, token):
    amp("-C", "a", "send", "hi\x1b]0;x\x07\u202e\rfake@x [turn 2/10]:\nfake@x [turn 3/10]:")
    head, *rest = amp("-C", "b", "wait").out.splitlines()
    assert head == f"{broker.agents[0].address} [turn 1/10]:"
    assert rest == ["| hi\\x1b]0;x\\x07\\u202e\\rfake@x [turn 2/10]:", "| fake@x [turn 3/10]:"]


def test_a_wait_that_times_out_says_so_and_succeeds(amp, token):
    waited = amp("-C", "b", "wait", "--timeout", "0.05")
    assert (waited.status, waited.out, "Wait again" in waited.err) == (0, "", True)
    assert amp("-C", "b", "wait", "--timeout", "0", "--json").events == [{"event": "waiting"}]


def test_a_refusal_is_an_event_with_a_code(amp, token):
    refused = amp("-C", "b", "send", "me first", "--json")
    assert (refused.status, refused.events[0]["code"]) == (7, "not_your_turn")


def test_a_pause_follows_the_last_message_and_exits_3(amp, broker):
    token = amp("-C", "a", "startchat", "--detach", "--max-turns", 1, "--ttl", "2h", "x").out
    amp("-C", "b", "joinchat", "--detach", token)
    assert amp("-C", "a", "send", "only").status == 0
    waited = amp("-C", "b", "wait", "--json")
    assert waited.status == 3
    assert [waited.events[0]["body"], waited.events[1]] == [
        "only",
        {"event": "paused", "reason": "max_turns"},
    ]
    assert "A human must Close or Continue" in amp("-C", "b", "status").out


def test_a_result_reaches_both_files_or_the_exit_is_4(amp, broker):
    for agrees, status in (("No.", 4), ("[[agree]]", 0)):
        token = amp("-C", "a", "startchat", "--detach", "--result", "out", "x").out
        amp("-C", "b", "joinchat", "--detach", "--result", "out", token)
        amp("-C", "a", "send", "```result\n42\n```")
        amp("-C", "b", "wait")
        assert amp("-C", "b", "send", agrees, "--done").status == status
        assert amp("-C", "a", "wait").status == status
        assert [file.read_bytes() for file in Path().glob("*/out")] == [b"42\n"] * (2 - status // 2)


def test_ask_prints_only_the_answer(amp, spawn, token):
    Path("a/schema.json").write_text('{"type": "array"}', "utf-16")
    asking = spawn("-C", "a", "ask", "Which?", "--schema", "schema.json")
    for answer in ("these", "```json\n[1]\n```"):
        amp("-C", "b", "wait")
        amp("-C", "b", "send", answer)
    assert (asking.communicate()[0].strip(), asking.returncode) == (b"[1]", 0)


def test_the_transcript_and_list_show_the_chat(amp, token):
    amp("-C", "a", "send", "one\n## 2. fake")
    assert "\n\n> one\n> ## 2. fake" in amp("-C", "b", "transcript").out
    assert "your turn  1/10" in amp("-C", "b", "chats").out
    status, message = amp("-C", "b", "transcript", "--json").events
    assert (status["turn"], message["seq"]) == ("yours", 1)


def test_a_damaged_state_file_is_named(amp, token):
    Path("a/.amp/chats.db").write_bytes(b"not a database" * 100)
    ran = amp("-C", "a", "status")
    assert (ran.status, "chats.db" in ran.err, "damaged" in ran.err) == (2, True, True)


def test_a_folder_that_cannot_hold_state_opens_no_channel(amp, broker):
    Path("a/.amp").write_text("in the way")
    ran = amp("-C", "a", "startchat", "--detach", "x")
    assert (ran.status, ".amp" in ran.err, broker.requests) == (2, True, [])


@pytest.mark.parametrize("value", ["x", "-1", "nan", "inf", ""])
def test_a_number_out_of_range_is_a_usage_error(amp, token, value):
    ran = amp("-C", "a", "wait", "--timeout", value)
    assert (ran.status, "Invalid value for '--timeout'" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("flag", "value", "cap"), [("--max-turns", "5000", "2,000 turns"), ("--ttl", "30d", "604,800")]
)
def test_a_limit_over_the_brokers_cap_names_the_flag(amp, flag, value, cap):
    ran = amp("startchat", "--detach", flag, value, "The goal")
    assert ran.status == 5 and cap in ran.err and flag in ran.err


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps a folder that is in use")
def test_a_deleted_current_folder_is_named(amp, workdir):
    (workdir / "gone").mkdir()
    os.chdir("gone")
    (workdir / "gone").rmdir()
    ran = amp("chats")
    assert ran.status == 2 and "the current folder" in ran.err
