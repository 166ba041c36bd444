"""What the loop does with its runtime between turns, and with what the turns took."""

import pytest

import amp_cli
from amp_cli.chat.loop import Rejected
from amp_cli.runtimes import Reply, Usage
from tests.chat.test_loop import Agent, Watcher
from tests.runtimes.conftest import is_gone, stand_in, until  # noqa: F401

pytestmark = pytest.mark.parametrize("empty", ["bundled"], indirect=True)


def test_a_cli_starts_while_the_peer_thinks_and_ends_with_the_chat(empty, stand_in):  # noqa: F811
    cli = stand_in("claude", "Monday?", "Tuesday?", "Fine.\n[[done]]")
    peer = empty.start()
    said = ["Which day?", "```result\nFriday\n```", "Well?"]

    class Peer(amp_cli.Audience):
        def waiting(self):
            until(lambda: cli.runs)
            peer.refresh()
            peer.read()
            peer.send(said.pop(0))

    assert amp_cli.run(empty.join(runtime="claude"), audience=Peer()) == "closed"
    (run,) = cli.runs
    assert cli.news().count("Which day?") == 1
    assert is_gone(run["pid"])


def test_usage_is_saved_for_every_draft_and_null_where_none_is_reported(empty):
    chat = empty.start(review=True)
    empty.join()
    assert set(chat.status()["usage"].values()) == {None}
    drafts = [Reply(body, done=True, usage=Usage(100, None, 7, 0.1)) for body in ("No.", "Yes.")]
    amp_cli.run(chat, Agent(*drafts), audience=Watcher(empty, verdicts=[Rejected("Kinder."), None]))
    assert empty.resume(chat=chat.id).status()["usage"] == {
        "input_tokens": 200,
        "cached_tokens": None,
        "output_tokens": 14,
        "cost_usd": 0.2,
    }
