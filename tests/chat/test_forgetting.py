"""A forgotten chat leaves the built-in broker too, once no seat needs it."""

from contextlib import closing
from pathlib import Path
from threading import Thread

import httpx
import pytest

import amp_cli
from amp_cli.chat.seats import builtin_broker
from amp_cli.direct.gate import Gate
from amp_cli.home import data_folder
from amp_cli.listen import contacts
from tests.broker.support import ok
from tests.direct.test_gate import seated


@pytest.fixture(autouse=True)
def folders(workdir):
    for name in "ab":
        Path(name).mkdir()
    Path("a/plan.txt").write_text("zebra in a file")


def is_on_the_broker():
    return any(b"zebra" in path.read_bytes() for path in data_folder().rglob("*") if path.is_file())


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_chat_between_two_folders_goes_with_the_second_forget(order):
    with amp_cli.start("Another", workdir="a") as other, amp_cli.start("zebra", workdir="a") as a:
        amp_cli.join(a.token, workdir="b").disconnect()
        a.send("zebra in a message", attach=["plan.txt"], done=True)
        amp_cli.forget(a.id, workdir=order[0])
        with amp_cli.resume(a.id, workdir=order[1]) as left:
            left.refresh()
            assert [one.body for one in left.messages()] == ["zebra in a message"]
        assert is_on_the_broker()
        amp_cli.forget(a.id, workdir=order[1])
        assert not is_on_the_broker()
        assert other.send("Still here").seq == 1


def test_a_chat_that_nobody_joined_goes_at_once():
    with amp_cli.start("zebra") as chat:
        amp_cli.forget(chat.id, force=True)
    assert not is_on_the_broker()


@pytest.mark.parametrize("guest_is_first", [True, False])
def test_a_direct_guest_still_gets_the_last_message(guest_is_first):
    with closing(builtin_broker()) as broker, amp_cli.start("Goal") as chat:
        guest = seated(
            broker, httpx.Client(transport=Gate(broker), base_url=broker.url), chat, "a" * 40
        )
        chat.send("zebra", done=True)

        def save_and_leave():
            assert ok(guest.poll(chat.token))["messages"][0]["body"] == "zebra"
            ok(
                guest.call(
                    "POST", f"/channels/{chat.token}/leave", json={"agent_id": guest.agent_id}
                )
            )

        steps = [save_and_leave, lambda: amp_cli.forget(chat.id)]
        for step in steps if guest_is_first else steps[::-1]:
            assert is_on_the_broker()
            step()
        assert not is_on_the_broker()


def test_a_call_goes_when_both_sides_have_forgotten_it(workdir):
    link = str(contacts.invite(workdir / "a", "ada"))
    with amp_cli.Listener(lambda turn: "zebra", workdir="a") as listener:
        (thread := Thread(target=listener.run)).start()
        try:
            assert amp_cli.ask_contact(link, "Which animal?", workdir="b") == "zebra"
        finally:
            listener.stop()
            thread.join()
    for folder in "ab":
        assert is_on_the_broker()
        amp_cli.forget(amp_cli.chats(workdir=folder)[0]["chat"], workdir=folder)
    assert not is_on_the_broker()
