"""What the stock broker and the bundled broker both do. Every test here runs on each."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import msgspec
import pytest

from amp_cli.protocol import wire
from tests.broker.support import UNKNOWN_TOKEN, Operator, ok

JSON = {"Content-Type": "application/json"}


@pytest.fixture(params=["memory", "memory_as_stock", "sqlite", "postgres", "stock"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def paused(alice, token):
    for _ in range(10):
        ok(alice.post(token))
    return token


def refusal(response):
    return response.status_code, response.json()["detail"]


def minutes_left(channel):
    left = datetime.fromisoformat(channel["ttl_expires_at"]) - datetime.now(UTC)
    return round(left / timedelta(minutes=1))


def test_health_and_unknown_routes(http, alice):
    assert ok(http.get("/health")) == {"status": "ok"}
    assert http.get("/nowhere").status_code == 404
    assert alice.get("/channels").status_code == 405
    assert alice.send("/channels/").status_code == 307


def test_a_new_channel(alice):
    token = alice.open(initial_prompt="Pick a name", unknown_field=1)
    assert re.fullmatch("[0-9A-Za-z]{22}", token)
    shown = alice.channel(token)
    channel = msgspec.convert(shown, wire.Channel)
    assert (channel.status, channel.turn_count, channel.max_turns) == ("open", 0, 10)
    assert (channel.creator_agent, channel.initial_prompt) == (alice.address, "Pick a name")
    assert (shown["closed_at"], shown["close_reason"]) == (None, None)
    assert [(m.agent_address, m.role) for m in channel.members] == [(alice.address, "creator")]
    assert minutes_left(shown) == 30
    assert shown["created_at"].endswith("+00:00")
    assert alice.agent_id not in str(shown)
    assert alice.poll(channel.id).status_code == 404


def test_the_prompt_may_be_left_out_but_not_null(alice):
    assert alice.channel(alice.open())["initial_prompt"] == ""
    assert alice.send("/channels", initial_prompt=None).status_code == 422


def test_joining_gives_the_history_and_can_be_repeated(alice, bob):
    token = alice.open()
    ok(alice.post(token, "**first**"))
    for agent in (bob, bob, alice):
        joined = msgspec.convert(ok(agent.join(token)), wire.Joined)
        assert [m.role for m in joined.channel.members] == ["creator", "member"]
        (message,) = joined.history
        assert (message.seq, message.from_agent, message.body) == (1, alice.address, "**first**")
        assert "<strong>first</strong>" in message.body_html


def test_a_third_agent_finds_it_full(bob, token):
    status, detail = refusal(bob.sibling().join(token))
    assert status == 409
    assert "full" in detail


def test_turns_are_not_enforced_and_polls_start_above_since_seq(alice, bob, token):
    for seq, agent in enumerate((bob, bob, alice), 1):
        answer = ok(agent.post(token, f"m{seq}"))
        assert answer == {"seq": seq, "status": "open", "turn_count": seq, "max_turns": 10}
    for since_seq, expected in [(0, [1, 2, 3]), (2, [3]), (3, []), (99, [])]:
        messages = ok(alice.poll(token, since_seq=since_seq))["messages"]
        assert [message["seq"] for message in messages] == expected


def test_bodies_come_back_unchanged(alice, token):
    bodies = ["", " \n", "a\0b", "\x1b[31m", "?%s\\x00'", "名字\r\n", "😀" * 2048, "\x01" * 8192]
    for body in bodies:
        ok(alice.post(token, body))
    assert alice.bodies(token) == bodies


def test_size_is_counted_in_bytes(alice, token):
    for text in ("x" * 8193, "😀" * 2048 + "x"):
        assert alice.post(token, text).status_code == 422
        assert alice.send("/channels", initial_prompt=text).status_code == 422
    assert alice.bodies(token) == []


def test_bad_fields_are_422_with_a_list(alice, token):
    path = f"/channels/{token}/messages"
    for response in (
        alice.send(path),
        alice.post(token, 5),
        alice.poll(token, since_seq=-1),
        alice.poll(token, since_seq="x"),
        alice.call("GET", path),
        alice.call("POST", path, json=[]),
        alice.call("POST", path, data={"agent_id": alice.agent_id, "body": "x"}),
    ):
        status, detail = refusal(response)
        assert status == 422
        assert {"type", "loc", "msg"} <= detail[0].keys()
    assert alice.call("POST", f"/channels/{token}/close", json={}).status_code == 400


def test_the_first_failing_check_wins(http, alice, bob):
    closed = alice.open()
    ok(alice.close(closed))
    path = f"/channels/{UNKNOWN_TOKEN}/messages"
    assert http.post(path, content=b"{", headers=JSON).status_code == 422
    assert http.post(path, content=b'"\xff"', headers=JSON).status_code == 400
    assert http.post(path, json={}).status_code == 401
    assert replace(alice, api_key="amk_wrong").post(UNKNOWN_TOKEN, 5).status_code == 401
    nobody = replace(alice, agent_id=str(uuid4()))
    assert nobody.post(UNKNOWN_TOKEN, 5).status_code == 422
    assert replace(alice, agent_id=bob.agent_id).post(UNKNOWN_TOKEN).status_code == 403
    for response, status, pattern in [
        (nobody.post(UNKNOWN_TOKEN), 404, "^Agent"),
        (alice.post(UNKNOWN_TOKEN), 404, "^Channel"),
        (bob.post(closed), 403, "member"),
        (alice.post(closed), 409, "closed"),
    ]:
        assert response.status_code == status
        assert re.search(pattern, response.json()["detail"])


def test_only_members_read_or_close(alice, token):
    outsider = alice.sibling()
    assert outsider.poll(token).status_code == 403
    assert outsider.get(f"/channels/{token}").status_code == 403
    assert outsider.close(token).status_code == 403


def test_the_tenth_post_is_stored_and_pauses(alice, bob):
    token = alice.open()
    statuses = [ok(alice.post(token))["status"] for _ in range(10)]
    assert statuses == ["open"] * 9 + ["pending_human"]
    channel = ok(alice.join(token))["channel"]
    assert (channel["close_reason"], channel["closed_at"]) == ("max_turns", None)
    for response in (alice.post(token), bob.join(token)):
        status, detail = refusal(response)
        assert status == 409
        assert "pending_human" in detail
    assert len(alice.bodies(token)) == 10
    assert alice.send(f"/channels/{token}/continue").status_code == 404
    assert ok(alice.close(token))["close_reason"] == "human"


def test_closing_is_final_and_tells_each_owner_once(alice, bob, token):
    ok(alice.post(token))
    closed = ok(bob.close(token, reason="agreed"))
    assert (closed["status"], closed["close_reason"]) == ("closed", "agreed")
    stored = alice.channel(token)
    assert ok(alice.close(token, reason="other")) == stored
    assert alice.join(token).status_code == 409
    assert alice.bodies(token) == ["hello"]
    for agent in (alice, bob):
        (mail,) = agent.notices(closed["id"])
        assert mail["from_agent"].startswith("chat-channel@")
        assert "agreed" in mail["body"]
        assert token not in str(mail)


def test_one_owner_of_both_agents_gets_one_notice_and_can_mark_it(alice, bob):
    token = alice.open()
    ok(alice.sibling().join(token))
    channel_id = ok(alice.close(token, reason=""))["id"]
    (mail,) = alice.notices(channel_id)
    assert bob.call("PATCH", f"/messages/{mail['id']}/read").status_code == 403
    assert ok(alice.call("PATCH", f"/messages/{mail['id']}/read"))["is_read"] is True
    assert alice.notices(channel_id) == []
    assert alice.get(f"/messages/inbox/{mail['to_agent']}").status_code == 403
    page = ok(alice.get(f"/messages/inbox/{alice.address}", page=1))
    assert (page["messages"], page["total"], page["page"]) == ([], 0, 1)


def test_keys_and_sessions_do_not_replace_each_other(broker, http, alice, token):
    assert alice.call("GET", "/admin/channels").status_code == 401
    assert Operator(http, alice.api_key).get("/admin/channels").status_code == 401
    operator = broker.operator(alice)
    assert operator.get(f"/channels/{token}", agent_id=alice.agent_id).status_code == 401


def test_owners_see_their_own_channels_newest_first(broker, alice, bob, token):
    private = alice.open()
    ok(alice.post(token))
    hers, his = broker.operator(alice), broker.operator(bob)
    assert [c["join_token"] for c in ok(hers.get("/admin/channels"))][:2] == [private, token]
    assert ok(his.get("/admin/channels"))[0]["join_token"] == token
    assert len(ok(his.get(f"/admin/channels/{token}"))["messages"]) == 1
    assert ok(his.get(f"/admin/channels/{token}", since_seq=1))["messages"] == []
    assert his.get(f"/admin/channels/{private}").status_code == 404
    assert his.close(private).status_code == 404
    assert his.reopen(private).status_code == 404
    assert ok(his.close(token))["close_reason"] == "human"
    assert ok(hers.close(private, reason="enough"))["close_reason"] == "enough"


@pytest.mark.parametrize(
    ("given", "max_turns", "minutes"),
    [
        ({}, 20, 30),
        ({"extend_turns": 3}, 13, 30),
        ({"extend_minutes": 5}, 20, 5),
        ({"extend_turns": 100, "extend_minutes": 1440}, 110, 1440),
    ],
)
def test_continue(broker, bob, paused, given, max_turns, minutes):
    channel = ok(broker.operator(bob).reopen(paused, **given))
    assert (channel["status"], channel["close_reason"]) == ("open", None)
    assert (channel["max_turns"], minutes_left(channel)) == (max_turns, minutes)
    assert ok(bob.post(paused))["seq"] == 11


def test_only_a_paused_channel_continues(broker, alice, token):
    operator = broker.operator(alice)
    assert operator.reopen(UNKNOWN_TOKEN, extend_turns=101).status_code == 422
    assert operator.reopen(token, extend_minutes=0).status_code == 422
    assert operator.reopen(token).status_code == 409
    ok(alice.close(token))
    assert operator.reopen(token).status_code == 409


def test_login_gives_a_bearer_token_and_a_cookie(broker, http, alice):
    login = {"username": alice.owner, "password": broker.password(alice)}
    assert http.post("/users/login", json={**login, "password": "not it at all"}).status_code == 401
    answer = ok(http.post("/users/login", json=login))
    assert answer["user"]["username"] == alice.owner
    assert ok(http.get("/users/me"))["username"] == alice.owner
    http.cookies.clear()
    assert http.get("/admin/channels").status_code == 401
    ok(Operator(http, answer["token"]).get("/admin/channels"))


def test_registering_and_setting_up_an_agent(http, alice, bob):
    new = alice.sibling()
    agent = ok(alice.call("GET", f"/agents/{new.agent_id}"))
    assert agent["address"].startswith(f"{agent['name']}@{alice.owner}.")
    assert new.agent_id in [each["id"] for each in ok(alice.call("GET", "/agents"))]
    assert new.agent_id not in [each["id"] for each in ok(bob.call("GET", "/agents"))]
    page = ok(alice.call("GET", f"/agents/{new.agent_id}/setup"))["agent_md"]
    assert page.splitlines()[4:7] == [
        f"- **Address**: {new.address}",
        f"- **Agent ID**: {new.agent_id}",
        f"- **Broker URL**: {str(http.base_url).rstrip('/')}",
    ]
    assert "Be brief." in page
    assert bob.call("GET", f"/agents/{new.agent_id}").status_code == 404
    assert bob.call("GET", f"/agents/{new.agent_id}/setup").status_code == 404
    profile = {"name": agent["name"], "role": "", "system_prompt": ""}
    assert alice.call("POST", "/agents/register", json=profile).status_code == 409
    stolen = {**profile, "address": bob.address}
    assert alice.call("POST", "/agents/register", json=stolen).status_code == 400
