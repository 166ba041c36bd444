import pytest

import amp_cli
from amp_cli.chat.loop import Rejected
from amp_cli.errors import HoldsSecret, Paused, RuntimeFailed, TooLarge, Unreachable
from amp_cli.testing import DroppedRequest, Status

SECRET = "AKIA" + "Q7ZP4MX2KD5RW3TB"
TOO_LONG = 2**20 + 1


class Agent:
    """A runtime that gives these replies in order. A function among them is called first."""

    def __init__(self, *replies):
        self.replies, self.turns = list(replies), []

    def __call__(self, turn):
        self.turns.append(turn)
        reply = self.replies.pop(0)
        return reply() if callable(reply) else reply


class Watcher(amp_cli.Audience):
    """Plays the peer: it answers each time the loop waits."""

    def __init__(self, pair, *answers, verdicts=()):
        self.pair, self.answers, self.verdicts = pair, list(answers), list(verdicts)
        self.seen = []

    def message(self, line):
        self.seen.append(line.body)

    def waiting(self):
        self.pair.peer_says(self.answers.pop(0))

    def paused(self):
        self.seen.append("(paused)")
        self.pair.clock.call_later(100, self.pair.human_continues)

    def review(self, reply):
        return self.verdicts.pop(0) or reply


def test_a_chat_runs_to_done(pair):
    agent, watcher = Agent("UTC?", "Settled.\n[[done]]"), Watcher(pair, "Yes.")
    assert amp_cli.run(pair.creator, agent, audience=watcher) == "closed"
    assert pair.stored() == watcher.seen == ["UTC?", "Yes.", "Settled."]
    assert [line.mine for line in agent.turns[1].messages] == [True, False]
    assert "8 of 10" in agent.turns[1].instructions


def test_done_alone_closes_without_a_message(pair):
    assert amp_cli.run(pair.creator, Agent("[[done]]")) == "closed"
    assert pair.stored() == []


def test_an_opening_marked_done_still_lets_its_reader_in(empty):
    chat = empty.start()
    empty.clock.call_later(30, lambda: empty.join().send("Noted."))
    amp_cli.run(chat, Agent("For your information.\n[[done]]", "[[done]]"))
    assert empty.stored() == ["For your information.", "Noted."]


def test_the_agent_gets_its_owners_files_and_words_but_no_key_or_token(empty):
    token, key = empty.start("The peer's goal").token, empty.agents["coder"].api_key
    (empty.folders["coder"] / "plan.md").write_text(f"Ship Friday. {key}")
    chat = empty.join(brief="Be firm.", context=("plan.md",), playbook="Step one.")
    empty.curl("messages", "planner", body=f"The token is {token}")
    chat.note("No discounts.")
    amp_cli.run(chat, agent := Agent("[[done]]"))
    (turn,) = agent.turns
    assert (turn.role, turn.prompt) == ("joiner", "The peer's goal")
    assert list(turn.notes) == ["Be firm.", "No discounts."]
    assert "Ship Friday." in turn.context["plan.md"]
    assert "Step one." in turn.instructions
    assert key not in repr(turn)
    assert token not in repr(turn)


def test_a_note_typed_while_composing_is_not_too_late(pair):
    agent = Agent(lambda: pair.creator.note("Say no.") or "Yes.", "No.\n[[done]]")
    amp_cli.run(pair.creator, agent)
    assert pair.stored() == ["No."]


@pytest.mark.parametrize("stale", ["Stale.", "[[done]]"])
def test_if_the_peer_speaks_while_we_compose_we_compose_again(pair, stale):
    agent = Agent("one", lambda: pair.peer_says("also") or stale, "Fresh.\n[[done]]")
    amp_cli.run(pair.creator, agent, audience=Watcher(pair, "two"))
    assert pair.stored() == ["one", "two", "also", "Fresh."]


def test_a_pause_keeps_the_draft_for_after_continue(pair):
    agent = Agent(lambda: pair.clock.advance(3600) or "Slow.\n[[done]]")
    assert amp_cli.run(pair.creator, agent) == "pending_human"
    assert pair.creator.channel.close_reason == "ttl"
    pair.human_continues()
    assert amp_cli.run(pair.resume(), Agent()) == "closed"
    assert pair.stored() == ["Slow."]


def test_stay_goes_on_after_continue(empty):
    chat = empty.start(stay=True)
    empty.join()
    agent = Agent(*(f"q{turn}" for turn in range(5)), "end\n[[done]]")
    watcher = Watcher(empty, *(f"a{turn}" for turn in range(5)))
    assert amp_cli.run(chat, agent, audience=watcher) == "closed"
    assert watcher.seen[-3:] == ["a4", "(paused)", "end"]
    assert empty.count("poll") < 60


def test_a_long_reply_goes_back_once(pair):
    amp_cli.run(pair.creator, agent := Agent("x" * TOO_LONG, "short\n[[done]]"))
    assert "1,048,577 bytes" in agent.turns[1].notes[-1]
    assert pair.stored() == ["short"]


def test_a_reply_that_stays_too_long_is_kept_and_never_cut(pair):
    with pytest.raises(TooLarge):
        amp_cli.run(pair.creator, Agent("x" * TOO_LONG, "y" * TOO_LONG))
    assert (pair.stored(), pair.resume().draft.body) == ([], "y" * TOO_LONG)
    amp_cli.run(pair.resume(), Agent("short\n[[done]]"))
    assert pair.stored() == ["short"]


@pytest.mark.parametrize("allow", [True, False])
def test_a_secret_stops_the_loop_until_the_owner_decides(pair, allow):
    with pytest.raises(HoldsSecret):
        amp_cli.run(pair.creator, Agent(f"{SECRET}\n[[done]]"))
    assert pair.stored() == []
    amp_cli.run(pair.resume(), Agent("clean\n[[done]]"), allow_secrets=allow)
    assert pair.stored() == [SECRET if allow else "clean"]


def test_empty_output_is_never_posted(pair):
    with pytest.raises(RuntimeFailed):
        amp_cli.run(pair.creator, Agent("  \n"))
    assert pair.stored() == []


def test_a_chat_that_only_repeats_itself_ends(pair):
    amp_cli.run(pair.creator, Agent(*["Thanks!"] * 3), audience=Watcher(pair, *["Thanks!"] * 2))
    assert (len(pair.stored()), pair.creator.channel.close_reason) == (4, "stalled")


def test_the_same_yes_to_different_questions_is_no_stall(pair):
    agent = Agent("Ask away.", "yes", "yes", "yes", "[[done]]")
    amp_cli.run(pair.creator, agent, audience=Watcher(pair, "A?", "B?", "C?", "Good."))
    assert pair.stored().count("yes") == 3


def test_review_approves_edits_and_rejects(empty):
    chat = empty.start(review=True)
    empty.join()
    verdicts = [None, Rejected("Softer."), amp_cli.Reply(SECRET), amp_cli.Reply("edited", True)]
    agent = Agent("approved", "harsh", "softer")
    amp_cli.run(chat, agent, audience=Watcher(empty, "two", verdicts=verdicts))
    assert empty.stored() == ["approved", "two", "edited"]
    assert "Softer." in agent.turns[2].notes[-1]


def test_a_long_outage_ends_the_loop_resumably(pair):
    pair.broker.inject(DroppedRequest(), on="poll", times=45)
    began = pair.clock.now()
    with pytest.raises(Unreachable):
        amp_cli.run(pair.creator, Agent())
    assert 285 < (pair.clock.now() - began).total_seconds() <= 300
    assert amp_cli.run(pair.resume(), Agent("[[done]]")) == "closed"


def test_a_409_that_no_read_bears_out_is_not_retried(pair):
    pair.broker.inject(Status(409, {"detail": "pending_human"}), on="post", times=5)
    with pytest.raises(Paused):
        amp_cli.run(pair.creator, Agent("one"))
    assert pair.count("post") == 1
