"""Expiry and quotas, on a clock that the test moves."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from amp_cli.broker import limits, markdown
from amp_cli.testing import FakeBroker
from tests.broker.support import UNKNOWN_TOKEN, InMemory, ask_for_guest_seat, guest_key, ok


@pytest.fixture
def broker():
    with FakeBroker() as fake:
        yield InMemory(fake)


@pytest.fixture
def clock(broker):
    return broker.fake.clock


def test_a_channel_pauses_thirty_minutes_after_it_opened(clock, alice, token):
    clock.advance(1799)
    ok(alice.post(token))
    clock.advance(1)
    assert alice.post(token).status_code == 409
    channel = alice.channel(token)
    assert (channel["status"], channel["close_reason"]) == ("pending_human", "ttl")


@pytest.mark.parametrize(
    ("given", "max_turns", "seconds"),
    [({}, 20, 1800), ({"extend_turns": 1}, 11, 1800), ({"extend_minutes": 1}, 10, 60)],
)
def test_an_expiry_that_nobody_saw_can_be_continued(
    broker, clock, alice, token, given, max_turns, seconds
):
    clock.advance(5000)
    assert ok(broker.operator(alice).reopen(token, **given))["max_turns"] == max_turns
    clock.advance(seconds - 1)
    assert alice.channel(token)["status"] == "open"
    clock.advance(1)
    assert alice.channel(token)["status"] == "pending_human"


def test_a_held_poll_ends_at_the_time_limit_or_the_longest_wait(clock, alice):
    token, began = alice.open(ttl_seconds=70), clock.now()
    assert ok(alice.poll(token, wait=9999))["channel"]["status"] == "open"
    assert (clock.now() - began).seconds == limits.MAX_WAIT_SECONDS
    assert ok(alice.poll(token, wait=60))["channel"]["close_reason"] == "ttl"
    assert (clock.now() - began).seconds == 70


def test_logins_end_with_time_or_a_new_password(broker, clock, alice):
    old = broker.operator(alice)
    clock.advance(limits.SESSION_SECONDS - 1)
    new = broker.operator(alice)
    ok(old.get("/users/me"))
    clock.advance(1)
    assert old.get("/users/me").status_code == 401
    ok(new.get("/users/me"))
    broker.password(alice)
    assert new.get("/users/me").status_code == 401


def test_failed_logins_are_limited(broker, http, clock, alice, monkeypatch):
    monkeypatch.setattr("amp_cli.broker.keys._SCRYPT_COST", (2, 1, 1))
    right = {"username": alice.owner, "password": broker.password(alice)}
    for _ in range(limits.FAILED_LOGINS_PER_MINUTE):
        ok(http.post("/users/login", json=right))
        assert http.post("/users/login", json={**right, "username": "x"}).status_code == 401
    refused = http.post("/users/login", json=right)
    assert refused.status_code == 429
    clock.advance(int(refused.headers["Retry-After"]))
    ok(http.post("/users/login", json=right))


def test_wrong_tokens_are_limited_without_stopping_chats(http, clock, alice, bob, token):
    waiting = alice.open()
    for _ in range(limits.WRONG_TOKENS_PER_MINUTE):
        assert bob.join(UNKNOWN_TOKEN).status_code == 404
        assert ask_for_guest_seat(http, UNKNOWN_TOKEN, guest_key()).status_code == 404
    assert bob.join(waiting).status_code == 429
    assert bob.poll(UNKNOWN_TOKEN).status_code == 429
    assert ask_for_guest_seat(http, waiting, guest_key()).status_code == 429
    ok(bob.post(token))
    clock.advance(60)
    ok(bob.join(waiting))


def test_only_open_channels_count_against_an_owner(clock, alice, bob, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_CHANNELS_PER_OWNER", 2)
    first, _ = alice.open(), alice.open(ttl_seconds=5)
    assert alice.sibling().send("/channels").status_code == 429
    bob.open()
    clock.advance(5)
    alice.open()
    assert alice.send("/channels").status_code == 429
    ok(alice.close(first))
    alice.open()


def test_a_long_list_leaves_out_closed_channels_first(broker, clock, alice, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LISTED", 2)
    tokens = []
    for _ in range(3):
        tokens.append(alice.open())
        clock.advance(1)
    ok(alice.close(tokens[1]))
    listed = ok(broker.operator(alice).get("/admin/channels"))
    assert [channel["join_token"] for channel in listed] == [tokens[2], tokens[0]]


def test_tables_render_unless_padding_would_make_them_huge():
    table = "| a | b |\n|---|---|\n| 1 | 2 |\n"
    padded = "|a" * 200 + "\r" + "|-" * 200 + "\r" + "a\r" * 200
    assert ["<table>" in html for html in map(markdown.render, [table, padded])] == [True, False]


def test_without_comrak_html_is_the_escaped_text(monkeypatch):
    monkeypatch.setattr(markdown, "_HAS_COMRAK", False)
    assert markdown.render("*<a>*") == "<pre>*&lt;a&gt;*</pre>\n"


def test_an_owner_may_open_only_so_many_chats_a_minute(clock, alice, bob):
    for _ in range(limits.NEW_CHANNELS_PER_MINUTE):
        ok(alice.close(alice.open()))
    refused = alice.sibling().send("/channels")
    assert (refused.status_code, refused.json()["code"]) == (429, "too_fast")
    bob.open()
    clock.advance(int(refused.headers["Retry-After"]))
    alice.open()


def test_an_owners_oldest_login_ends_past_the_limit(broker, clock, alice, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SESSIONS_PER_OWNER", 2)
    logins = []
    for _ in range(3):
        logins.append(broker.operator(alice))
        clock.advance(1)
    assert [login.get("/users/me").status_code for login in logins] == [401, 200, 200]


@pytest.mark.parametrize(("machine", "needed"), [("ARM64", False), ("AMD64", True)])
def test_windows_needs_comrak_only_where_it_has_a_wheel(machine, needed):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    wanted = [Requirement(line) for line in project["project"]["dependencies"] if "comrak" in line]
    windows = {"sys_platform": "win32", "platform_machine": machine}
    assert any(each.marker.evaluate(windows) for each in wanted) == needed
