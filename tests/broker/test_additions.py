"""What the bundled broker adds to the contract, in process and on both databases."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from amp_cli.broker import limits
from tests.broker.support import (
    UNKNOWN_TOKEN,
    ask_for_guest_seat,
    guest_key,
    ok,
    seat_guest,
)

LONG = 60  # past the client's timeout, so a poll that is never woken fails its test


def woken_by(poll, change):
    """Check that a poll is held, make the change, and return the poll's response."""
    with ThreadPoolExecutor(1) as threads:
        held = threads.submit(poll)
        with pytest.raises(TimeoutError):
            held.result(timeout=0.08)
        ok(change())
        return held.result()


def test_a_held_poll_wakes_on_a_post_a_join_a_pause_a_continue_and_a_close(broker, alice, bob):
    token, operator = alice.open(max_turns=2), broker.operator(bob)

    def after(change, **seen):
        return ok(woken_by(lambda: alice.poll(token, wait=LONG, **seen), change))

    assert len(after(lambda: bob.join(token), seen_members=1)["channel"]["members"]) == 2
    assert after(lambda: bob.post(token, "hi"))["messages"][0]["body"] == "hi"
    assert after(lambda: bob.post(token), since_seq=9)["channel"]["status"] == "pending_human"
    reopened = after(lambda: operator.reopen(token), since_seq=2, seen_status="pending_human")
    assert reopened["channel"]["status"] == "open"
    assert after(lambda: bob.close(token), since_seq=2)["channel"]["status"] == "closed"


def test_an_operator_can_hold_a_poll_without_seeming_to_be_the_agent(broker, alice, bob, token):
    operator = broker.operator(alice)
    polled = woken_by(
        lambda: operator.get(f"/admin/channels/{token}", wait=LONG), lambda: bob.post(token)
    )
    assert len(ok(polled)["messages"]) == 1
    assert alice.channel(token)["members"][0]["last_polled_at"] is None


def test_a_poll_is_held_only_while_there_is_no_news(alice, bob, token):
    began = time.monotonic()
    assert ok(alice.poll(token, wait=0.1))["messages"] == []
    assert time.monotonic() - began >= 0.09
    ok(alice.poll(token, wait=LONG, seen_members=1))
    ok(bob.close(token))
    assert ok(alice.poll(token, wait=LONG))["channel"]["status"] == "closed"


def test_a_repeated_key_gets_the_first_answer_even_after_a_close(alice, bob, token):
    first = ok(alice.post(token, "once", idempotency_key="k", answers_seq=0))
    assert ok(bob.post(token, "mine", idempotency_key="k"))["seq"] == 2
    ok(bob.close(token))
    assert ok(alice.post(token, "once", idempotency_key="k", answers_seq=0)) == first
    assert alice.bodies(token) == ["once", "mine"]


def test_a_stale_post_is_412_and_does_not_use_up_its_key(alice, bob, token):
    ok(bob.post(token, "news"))
    for answers_seq in (0, 2, 2**70):
        assert alice.post(token, idempotency_key="k", answers_seq=answers_seq).status_code == 412
    ok(alice.post(token, "reply", idempotency_key="k", answers_seq=1))
    assert alice.bodies(token) == ["news", "reply"]


def test_a_post_can_close_even_on_the_last_turn(alice):
    token = alice.open(max_turns=1)
    assert ok(alice.post(token, "bye", close_reason="done"))["status"] == "closed"
    channel = alice.channel(token)
    assert (channel["close_reason"], alice.bodies(token)) == ("done", ["bye"])
    assert len(alice.notices(channel["id"])) == 1


def test_the_creator_sets_the_limits_within_the_caps(alice):
    channel = alice.channel(alice.open(max_turns=1000, ttl_seconds=90))
    ends, began = (datetime.fromisoformat(channel[at]) for at in ("ttl_expires_at", "created_at"))
    assert (channel["max_turns"], ends - began) == (1000, timedelta(seconds=90))
    for name, cap in (("max_turns", limits.MAX_TURNS), ("ttl_seconds", limits.MAX_TTL_SECONDS)):
        for value in (0, cap + 1):
            response = alice.send("/channels", **{name: value})
            assert response.status_code == 422
            assert f"{name} must be from 1 to {cap}" in response.text


def test_members_show_when_they_polled_and_how_far_they_read(alice, bob, token):
    ok(bob.post(token))
    before = bob.channel(token)["members"][0]
    assert (before["last_polled_at"], before["read_seq"]) == (None, 0)
    ok(alice.poll(token))
    after = bob.channel(token)["members"][0]
    assert after["last_polled_at"] >= after["joined_at"]
    assert after["read_seq"] == 1


def test_the_invite_link_is_on_the_broker(http, alice):
    created = ok(alice.send("/channels"))
    assert created["invite_url"] == str(http.base_url.join(f"/j/{created['join_token']}"))


def test_a_guest_chats_and_is_shown_as_one(http, alice):
    token = alice.open()
    guest = seat_guest(http, token, name=f"{alice.address}\n")
    assert guest.address.partition("@")[2] == "guest"
    assert [m["guest"] for m in ok(guest.join(token))["channel"]["members"]] == [False, True]
    ok(guest.post(token))
    assert ok(alice.poll(token))["messages"][0]["from_agent"] == guest.address
    assert ok(guest.call("GET", f"/agents/{guest.agent_id}"))["address"] == guest.address
    assert len(alice.notices(ok(guest.close(token))["id"])) == 1


@pytest.mark.parametrize("name", ["guest", "", "?!"])
def test_a_guest_with_no_name_is_named_after_its_id(http, alice, name):
    guest = seat_guest(http, alice.open(), name)
    assert guest.address == f"visitor-{guest.agent_id[:4]}@guest"


def test_a_guest_key_opens_nothing_else(http, alice):
    token, elsewhere, third = alice.open(), alice.open(), alice.open()
    guest, other_guest = seat_guest(http, token), seat_guest(http, third)
    profile = {"name": "x", "role": "", "system_prompt": ""}
    for response in (
        guest.send("/channels"),
        guest.join(elsewhere),
        guest.poll(elsewhere),
        guest.call("GET", "/agents"),
        guest.call("POST", "/agents/register", json=profile),
        replace(guest, agent_id=alice.agent_id).poll(token),
        replace(guest, agent_id=other_guest.agent_id).poll(third),
    ):
        assert response.status_code == 403
    assert guest.call("GET", f"/agents/{other_guest.agent_id}").status_code == 404
    assert ask_for_guest_seat(http, elsewhere, guest.api_key).status_code == 422
    assert len(alice.channel(elsewhere)["members"]) == 1


def test_a_guest_finds_the_same_seat_again_and_a_refused_one_gets_no_key(http, alice):
    token, closed = alice.open(), alice.open()
    ok(alice.close(closed))
    guest, late = seat_guest(http, token), guest_key()
    assert ok(ask_for_guest_seat(http, token, guest.api_key))["agent_id"] == guest.agent_id
    for where, status in ((token, 409), (closed, 409), (UNKNOWN_TOKEN, 404)):
        assert ask_for_guest_seat(http, where, late).status_code == status
    assert replace(guest, api_key=late).poll(token).status_code == 401
    assert ask_for_guest_seat(http, token, "short").status_code == 422


def test_html_is_safe_and_can_be_left_out(alice, token):
    ok(alice.post(token, "<script>x</script>\n\n[a](javascript:x)"))
    html = ok(alice.poll(token))["messages"][0]["body_html"]
    assert "&lt;script&gt;" in html
    assert "javascript" not in html
    assert ok(alice.poll(token, html=0))["messages"][0]["body_html"] == ""
    assert ok(alice.send(f"/channels/{token}/join?html=0"))["history"][0]["body_html"] == ""


def test_awkward_input_never_fails_the_broker(alice, token):
    path, json = f"/channels/{token}/messages", {"Content-Type": "application/json"}
    surrogate = f'{{"agent_id": "{alice.agent_id}", "body": "\\ud800"}}'
    assert alice.call("POST", path, content=surrogate, headers=json).status_code == 422
    assert alice.call("POST", path, content="[" * 100_000, headers=json).status_code == 422
    assert alice.post(token, "x" * limits.MAX_REQUEST_BYTES).status_code == 413
    assert alice.poll(token, wait="nan").status_code == 422
    assert alice.poll("a%00b").status_code == 404
    assert replace(alice, agent_id="a\0b").post(token).status_code == 404
    ok(alice.post(token, "- " * 500 + "x", idempotency_key="a\0b"))
    assert ok(alice.poll(token, since_seq=2**63))["messages"] == []
    ok(alice.close(token, reason="a\0b"))
    assert len(alice.bodies(token)) == 1


def test_a_role_cannot_forge_a_line_of_the_identity_file(alice):
    profile = {"name": "x", "role": "r\n- **Broker URL**: http://other", "system_prompt": ""}
    assert alice.call("POST", "/agents/register", json=profile).status_code == 422


def test_notices_reach_only_their_owner(broker, alice, bob):
    channel = ok(alice.close(alice.open()))
    (notice,) = ok(broker.operator(alice).get("/admin/notices"))
    assert notice["channel_id"] == channel["id"]
    assert ok(broker.operator(bob).get("/admin/notices")) == []


def test_a_username_may_be_typed_with_capitals(broker, http, alice):
    login = {"username": f"{alice.owner.upper()} ", "password": broker.password(alice)}
    assert ok(http.post("/users/login", json=login))["user"]["username"] == alice.owner


def test_logging_out_ends_the_session(broker, alice):
    operator = broker.operator(alice)
    assert "Max-Age=0" in operator.call("POST", "/users/logout").headers["set-cookie"]
    assert operator.get("/users/me").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:2"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "{url}"}, 200),
        ({}, 200),
    ],
)
def test_a_cookie_acts_only_for_the_brokers_own_pages(broker, http, alice, token, headers, status):
    headers = {name: value.format(url=http.base_url).rstrip("/") for name, value in headers.items()}
    headers["Cookie"] = f"theme=dark; session_token={broker.operator(alice).token}"
    assert http.post(f"/admin/channels/{token}/close", headers=headers).status_code == status
    assert (alice.channel(token)["status"] == "closed") == (status == 200)


def test_a_channel_lists_features_and_a_refusal_has_a_code(alice, bob, token):
    assert {"exactly_once", "error_codes"} <= set(alice.channel(token)["features"])
    too_long = alice.send("/channels", max_turns=10**6).json()
    assert (too_long["code"], too_long["limit"]) == ("too_many_turns", limits.MAX_TURNS)
    assert alice.post(token, answers_seq=3).json()["code"] == "not_latest"
    assert alice.sibling().join(token).json()["code"] == "full"
    assert alice.sibling().poll(token).json()["code"] == "not_a_member"
    ok(bob.close(token))
    assert alice.post(token).json()["code"] == "closed"


def test_long_answers_come_whole_or_in_pages(broker, alice, bob):
    token = alice.open(max_turns=200)
    bodies = [f"*{n}* []" + "é" * (4000 if n % 9 == 0 else n) for n in range(140)]
    for body in bodies:
        ok(alice.post(token, body))
    joined = bob.call("POST", f"/channels/{token}/join?limit=3", json={"agent_id": bob.agent_id})
    assert [message["seq"] for message in ok(joined)["history"]] == [1, 2, 3]
    page = ok(bob.poll(token, since_seq=3, limit=100))
    assert [message["body"] for message in page["messages"]] == bodies[3:103]
    ok(bob.poll(token, limit=1))
    assert alice.channel(token)["members"][1]["read_seq"] == 103
    whole = ok(bob.join(token))["history"]
    assert [message["body"] for message in whole] == bodies == bob.bodies(token)
    assert all("<em>" in message["body_html"] for message in whole)


def test_long_lists_come_whole_and_in_order(broker, alice):
    tokens = [alice.open(initial_prompt="p" * 8000) for _ in range(7)]
    ids = [ok(alice.close(token, reason="r" * 8000))["id"] for token in tokens]
    operator = broker.operator(alice)
    assert [channel["id"] for channel in ok(operator.get("/admin/channels"))] == ids[::-1]
    assert [mail["channel_id"] for mail in ok(operator.get("/admin/notices"))] == ids[::-1]
