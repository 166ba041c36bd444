"""What the broker knows for the people in a chat: the time to join, who waits, read and closed."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import msgspec

from amp_cli.protocol.presence import presence
from amp_cli.protocol.wire import Channel
from tests.broker.support import ok


def seconds(start, end):
    return round((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds())


def test_the_time_limit_starts_at_the_join(alice, bob):
    token = alice.open(ttl_seconds=90, invite_seconds=86400)
    invited = alice.channel(token)
    assert seconds(invited["created_at"], invited["ttl_expires_at"]) == 86400
    assert invited["ttl_from_join_seconds"] == 90
    ok(bob.join(token))
    joined = alice.channel(token)
    assert seconds(joined["members"][1]["joined_at"], joined["ttl_expires_at"]) == 90
    assert joined["ttl_from_join_seconds"] is None


def test_a_member_waits_for_its_person_until_it_posts(alice, bob, token):
    with ThreadPoolExecutor() as pool:
        held, asking = pool.submit(bob.poll, token, wait=50), False
        while not held.done():  # only a change after the poll has arrived ends it
            ok(alice.send(f"/channels/{token}/asking", asking=(asking := not asking)))
    assert ok(held.result())["messages"] == []
    ok(alice.send(f"/channels/{token}/asking", asking=True))
    assert [bool(one["asking_since"]) for one in bob.channel(token)["members"]] == [True, False]
    ok(alice.post(token))
    assert bob.channel(token)["members"][0]["asking_since"] is None


def test_a_message_is_read_once_and_not_by_a_peek(alice, bob, token):
    ok(alice.post(token))
    assert len(ok(bob.poll(token, peek=1))["messages"]) == 1
    assert alice.channel(token)["members"][1]["read_at"] is None
    first = ok(bob.poll(token))["channel"]["members"][1]
    again = ok(bob.poll(token))["channel"]["members"][1]
    assert first["read_at"] == again["read_at"] == first["last_polled_at"]


def test_a_close_records_who_closed(broker, alice, bob, token):
    ok(bob.close(token))
    ok(broker.operator(alice).close(token))
    assert alice.channel(token)["closed_by"] == {"address": bob.address, "person": False}
    other = alice.open()
    ok(broker.operator(alice).close(other))
    assert alice.channel(other)["closed_by"] == {"address": alice.address, "person": True}


def test_a_member_that_does_not_come_back_after_a_continue_is_gone(broker, alice, bob):
    token = alice.open(max_turns=1)
    ok(bob.join(token))
    ok(alice.post(token))
    ok(bob.poll(token))
    ok(broker.operator(alice).reopen(token))

    def state():
        channel = msgspec.convert(alice.channel(token), Channel)
        return presence(channel, channel.members[1], channel.continued_at + timedelta(seconds=11))

    assert state() == "gone"
    ok(bob.poll(token))
    assert state() == "thinking"
