"""An agent's question for its owner: never posted, kept until it is answered, and then recalled."""

import pytest

import amp_cli
from amp_cli.chat.loop import Loop
from amp_cli.errors import AsksOwner, UsageError
from amp_cli.protocol import markers


def asker(turn):
    return f"{turn.notes[-1]}\n[[done]]" if turn.notes else "[[ask]]\nMay I offer 40?"


@pytest.mark.parametrize(
    ("reply", "question"),
    [
        ("[[ask]]\nMay I?", "May I?"),
        ("[[ask]] May I?", "May I?"),
        ("May I?\n[[ask]]", "May I?"),
        ("**[[ASK]]**: May I?", "May I?"),
        ("`[[ ask ]]` May I?", "May I?"),
        ("\\[\\[ask\\]\\] May I?", "May I?"),
        ("[[ask owner]] May I?", "May I?"),
        ("[[ask: May I?]]", "May I?"),
        ("One moment. [[ask]] May I?", "One moment. May I?"),
        ("```\n[[ask]]\nMay I?\n```", "```\n\nMay I?\n```"),
        ("[[ask]]", "(It gave no question.)"),
        ("I will ask. See [[asks]], [[task]] and [ask].", None),
    ],
)
def test_the_marker_counts_wherever_it_stands(reply, question):
    assert markers.question(reply) == question


def test_a_question_waits_across_runs_and_its_answer_is_a_note(pair):
    assert amp_cli.run(pair.creator, asker) == "pending_human"
    assert pair.stored() == []
    again = pair.resume()
    assert amp_cli.run(again, lambda turn: pytest.fail("composed again")) == "pending_human"
    assert again.status()["question"] == "May I offer 40?"
    assert pair.resume().note("Offer 35.") == "May I offer 40?"
    assert amp_cli.run(again, asker) == "closed"
    assert pair.stored() == ["Offer 35."]
    recalled, answer = again.notes()
    assert '"May I offer 40?"' in recalled and answer == "Offer 35."


def test_a_question_with_done_closes_nothing(pair):
    amp_cli.run(pair.creator, lambda turn: "[[ask]] Shall I give up?\n[[done]]")
    pair.joiner.refresh()
    assert (pair.joiner.channel.status, pair.stored()) == ("open", [])


def test_a_correction_that_asks_is_not_posted_and_its_old_draft_goes(pair):
    replies = iter(["Fine.\n[[agree]]", "[[ask]] Nothing is proposed. What now?"])
    amp_cli.run(pair.creator, lambda turn: next(replies))
    assert (pair.stored(), pair.creator.draft) == ([], None)
    assert pair.creator.question == "Nothing is proposed. What now?"


def test_the_prompt_says_when_to_ask(pair):
    amp_cli.run(pair.creator, lambda turn: f"{'[[ask]]' in turn.instructions}\n[[done]]")
    assert pair.stored() == ["True"]


def test_the_peer_sees_only_that_we_wait_for_a_person(pair):
    def seen():
        pair.joiner.refresh()
        return pair.joiner.status()["peer_state"]

    amp_cli.run(pair.creator, asker)
    assert seen() == (None if pair.stock else "asking")
    assert "40?" not in str(pair.joiner.channel)
    pair.creator.note("No.")
    assert seen() == (None if pair.stock else "thinking")


def test_an_audience_can_answer(pair):
    class Owner(amp_cli.Audience):
        def question(self, body):
            return f"Yes to: {body}"

    assert amp_cli.run(pair.creator, asker, audience=Owner()) == "closed"
    assert pair.stored() == ["Yes to: May I offer 40?"]


def test_a_loop_that_stays_takes_up_a_note_from_elsewhere(empty):
    chat = empty.start(stay=True)
    empty.join()
    empty.clock.call_later(60, lambda: empty.resume().note("Offer 35."))
    assert amp_cli.run(chat, asker) == "closed"
    assert empty.stored() == ["Offer 35."]
    assert empty.count("poll") < 30  # it waited at the usual pace


def test_a_step_never_waits_for_the_answer_and_tells_of_it_once(empty):
    class Counting(amp_cli.Audience):
        stays = True

        def question(self, body):
            asked.append(body)

    asked, loop = [], Loop(empty.start(), asker, audience=Counting())
    began = empty.clock.now()
    assert loop.step() and loop.step() and not loop.can_speak
    assert (asked, empty.clock.now()) == (["May I offer 40?"], began)


def test_a_close_ends_the_wait_for_an_answer(empty):
    chat = empty.start(stay=True)
    empty.join()
    empty.clock.call_later(60, lambda: empty.curl("close"))
    assert amp_cli.run(chat, asker) == "closed"
    assert chat.status()["question"] is None


def test_send_keeps_a_question_from_the_peer_until_a_reply_settles_it(pair):
    with pytest.raises(AsksOwner) as raised:
        pair.creator.send("[[ask]] May I?")
    assert (raised.value.fate, pair.stored(), pair.creator.question) == ("not_sent", [], "May I?")
    pair.creator.send("We offer 35.")
    assert pair.resume().question is None


def test_a_proposed_file_may_hold_the_marker(pair):
    (pair.folders["planner"] / "guide.md").write_text("Write [[ask]] to ask.\n")
    pair.creator.attach_first(["guide.md"])
    replies = iter(["[[propose guide.md]]"])
    pair.clock.call_later(9, lambda: pair.joiner.wait() and pair.joiner.send(agree=True))
    assert amp_cli.run(pair.creator, lambda turn: next(replies)) == "closed"
    assert pair.creator.result() == "Write [[ask]] to ask.\n"


def test_an_empty_note_answers_nothing(pair):
    amp_cli.run(pair.creator, asker)
    with pytest.raises(UsageError):
        pair.creator.note(" \n")
    assert pair.resume().question
