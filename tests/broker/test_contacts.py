"""Contacts and their calls, on the wire."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

from amp_cli.broker import limits
from amp_cli.protocol.contacts import new_secret
from amp_cli.testing import FakeBroker
from tests.broker.support import Agent, InMemory, ok


def invite(agent, name="ada"):
    secret = new_secret()
    digest = hashlib.sha256(secret.encode()).hexdigest()
    ok(agent.send("/contacts", name=name, secret_sha256=digest))
    return secret


def dial(http, secret, key=None, **fields):
    body = {"secret": secret, "api_key": key or os.urandom(20).hex(), **fields}
    return http.post("/calls", json=body)


def call(http, secret, **fields):
    """Return the caller, and its channel."""
    key = os.urandom(20).hex()
    called = ok(dial(http, secret, key, **fields))
    return Agent(http, called["agent_id"], "", key), called["channel"]


def listed(agent):
    return [(one["contact"], one["turn_count"]) for one in ok(agent.get("/calls"))["calls"]]


def test_a_call_is_a_chat_with_both_seats_taken(http, alice, bob):
    ada, channel = call(http, invite(alice))
    token = channel["join_token"]
    assert [one["agent_address"] for one in channel["members"]] == ["ada@contact", alice.address]
    ok(ada.post(token, "Are you there?"))
    assert (listed(alice), listed(bob)) == ([("ada", 1)], [])
    assert bob.join(token).status_code == 409
    ok(alice.post(token, "Yes."))
    assert ada.bodies(token) == ["Are you there?", "Yes."]


def test_a_call_stays_listed_until_its_ending_is_saved(http, alice):
    ada, channel = call(http, invite(alice))
    leave = f"/channels/{channel['join_token']}/leave"
    assert alice.send(leave).status_code == 409
    ok(ada.close(channel["join_token"]))
    ok(ada.send(leave))
    assert listed(alice) == [("ada", 0)]
    ok(alice.send(leave))
    assert listed(alice) == []


def test_a_repeated_request_opens_one_chat(http, alice):
    secret, key = invite(alice), os.urandom(20).hex()
    first, second = (ok(dial(http, secret, key))["channel"]["id"] for _ in range(2))
    assert first == second
    assert len(listed(alice)) == 1
    assert dial(http, secret, alice.api_key).status_code == 422


def test_a_held_poll_hears_of_a_call(http, alice):
    secret, seen = invite(alice), ok(alice.get("/calls"))["version"]
    with ThreadPoolExecutor() as pool:
        held = pool.submit(alice.get, "/calls", seen=seen, wait=15)
        call(http, secret)
        assert len(ok(held.result())["calls"]) == 1


def test_removing_a_contact_ends_its_link_and_its_chats(http, alice):
    secret, other = invite(alice), invite(alice, "bo")
    ada, channel = call(http, secret)
    ok(alice.call("DELETE", "/contacts/ada", params={"agent_id": alice.agent_id}))
    assert dial(http, secret).status_code == 401
    assert ada.poll(channel["join_token"]).status_code == 401
    assert alice.channel(channel["join_token"])["close_reason"] == "contact removed"
    ok(dial(http, other))


def test_a_contact_has_only_its_own_seat(http, alice):
    ada, _ = call(http, invite(alice))
    _, theirs = call(http, other := invite(alice, "bo"))
    assert ada.poll(theirs["join_token"]).status_code == 403
    assert ada.send("/channels").status_code == 403
    for path in ("/calls", "/contacts"):
        assert ada.get(path, agent_id=alice.agent_id).status_code == 403
    assert dial(http, invite(alice, "cy"), after=theirs["id"]).status_code == 422
    assert call(http, other, after=theirs["id"])[1]["after"] == theirs["id"]


def test_one_contact_cannot_fill_the_broker():
    with FakeBroker() as fake:
        broker = InMemory(fake)
        alice = broker.agent("alice")
        secret = invite(alice)
        for _ in range(limits.MAX_CALLS_PER_CONTACT):
            call(broker.http, secret)
        assert dial(broker.http, secret).status_code == 429
        ok(dial(broker.http, invite(alice, "bo")))
        fake.clock.advance(limits.MAX_TTL_SECONDS)
        ok(dial(broker.http, secret))
