import os
import sqlite3
from contextlib import closing

import httpx
import pytest

import amp_cli
from amp_cli.chat.lookup import NoSuchChat, SeveralChats
from amp_cli.errors import (
    BadKey,
    BadToken,
    BrokerError,
    ChannelFull,
    ConfigError,
    HoldsSecret,
    StorageError,
    Unreachable,
    UsageError,
)
from amp_cli.testing import DroppedRequest, LostResponse


def edit(path, old, new):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_joining_replays_the_prompt_and_history(empty):
    empty.start("The goal").send("one")
    joiner = empty.join()
    assert (joiner.channel.initial_prompt, joiner.messages()[0].body) == ("The goal", "one")


def test_a_stale_address_does_not_confuse_whose_message_is_whose(empty):
    planner, coder = (empty.agents[name].address for name in ("planner", "coder"))
    edit(empty.folders["planner"] / "AGENT.md", planner, coder)
    edit(empty.folders["coder"] / "AGENT.md", coder, planner)
    empty.start().send("one")
    empty.join().send("two")
    assert empty.creator.wait().body == "two"
    assert [line.mine for line in empty.joiner.messages()] == [False, True]


def test_two_seats_that_show_one_address_still_take_turns(empty, monkeypatch):
    real = empty.broker.transport.handle_request
    planner, coder = (empty.agents[name].address.encode() for name in ("planner", "coder"))

    def renamed(request):
        response = real(request)
        return httpx.Response(response.status_code, content=response.read().replace(coder, planner))

    monkeypatch.setattr(empty.broker.transport, "handle_request", renamed)
    empty.start().send("one")
    empty.join().send("two")
    assert empty.creator.wait().body == "two"
    assert empty.creator.send("three").mine


def test_each_refusal_has_its_own_error(pair):
    with pytest.raises(ChannelFull):
        pair.join("third")
    with pytest.raises(BadToken) as raised:
        amp_cli.join("x" * 22, **pair.reach("third"))
    assert "x" * 22 not in raised.value.message + raised.value.hint
    edit(pair.folders["third"] / ".env", pair.agents["third"].api_key, "amk_" + "0" * 64)
    with pytest.raises(BadKey):
        pair.join("third")
    pair.broker.inject(DroppedRequest(), times=100)
    with pytest.raises(Unreachable):
        pair.start()


def test_a_join_whose_answer_was_lost_still_seats_us(empty):
    empty.start()
    empty.broker.inject(LostResponse(), on="join")
    assert empty.join().seat.role == "joiner"


def test_joining_again_finds_the_same_seat_even_with_no_saved_chat(pair):
    pair.creator.send("one")
    pair.joiner.send("two")
    assert pair.join().id == pair.joiner.id
    for chat in pair.opened[1:]:
        chat.disconnect()
    (pair.folders["coder"] / ".amp/chats.db").unlink()
    assert [line.mine for line in pair.join().messages()] == [False, True]


def test_an_agent_cannot_be_its_own_peer(empty):
    empty.start()
    with pytest.raises(UsageError, match="cannot be the peer too"):
        empty.join("planner")


def test_a_prompt_with_a_secret_opens_nothing(empty):
    with (empty.folders["planner"] / ".env").open("a") as file:
        file.write("DB_PASSWORD=correct-horse-battery\n")
    with pytest.raises(HoldsSecret, match="DB_PASSWORD"):
        empty.start("Log in with correct-horse-battery")
    assert empty.broker.requests == []


def test_a_link_to_another_broker_never_gets_our_key(empty, monkeypatch):
    token = empty.start().token
    real, sent = empty.broker.transport.handle_request, []
    monkeypatch.setattr(
        empty.broker.transport, "handle_request", lambda one: sent.append(one) or real(one)
    )
    link = f"https://elsewhere.example/j/{token}"
    if empty.stock:
        with pytest.raises(BrokerError, match="does not take guests"):
            amp_cli.join(link, **empty.reach("coder"))
    else:
        empty.keep(amp_cli.join(link, **empty.reach("coder")))
        empty.creator.send("one")
        assert empty.creator.peer.guest
        assert empty.resume("coder").send("two").seq == 2
    key = empty.agents["coder"].api_key
    assert sent
    assert not any(key in f"{dict(one.headers)}{one.content}" for one in sent)


def test_a_link_to_our_own_broker_is_joined_as_ourselves(empty):
    link = f"{empty.broker.url}/j/{empty.start().token}"
    assert (
        empty.keep(amp_cli.join(link, **empty.reach("coder"))).seat.address
        == empty.agents["coder"].address
    )


def test_a_saved_chat_does_not_take_a_new_brokers_key_to_the_old_one(pair):
    edit(pair.folders["planner"] / "AGENT.md", pair.broker.url, "https://new.example")
    with pytest.raises(ConfigError, match="no longer"):
        pair.resume()


def test_with_several_open_chats_one_must_be_named(empty):
    with pytest.raises(NoSuchChat):
        empty.resume()
    first, second = empty.start("first"), empty.start("second")
    with pytest.raises(SeveralChats, match=f"(?s){second.id}.*{first.id}"):
        empty.resume()
    assert empty.resume(chat=first.id).token == first.token
    second.close()
    assert empty.resume().id == first.id


def test_saved_chats_are_private_and_hold_no_account_key(pair):
    folder = pair.folders["planner"] / ".amp"
    key = pair.agents["planner"].api_key.encode()
    assert (folder / ".gitignore").read_text() == "*\n"
    assert not any(key in path.read_bytes() for path in folder.glob("chats.db*"))
    if os.name == "posix":
        assert not any(path.stat().st_mode & 0o077 for path in (folder, folder / "chats.db"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [("UPDATE chats SET seat = '{'", "damaged"), ("PRAGMA user_version = 99", "format 99")],
)
def test_an_unreadable_saved_chat_is_explained(pair, damage, message):
    with closing(sqlite3.connect(pair.folders["planner"] / ".amp/chats.db")) as db, db:
        db.execute(damage)
    with pytest.raises(StorageError, match=message):
        pair.resume()


def test_a_full_disk_stops_a_post_before_it_leaves(pair):
    pair.creator._store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="full"):
        pair.creator.send("x" * 8000)
    assert pair.stored() == []
