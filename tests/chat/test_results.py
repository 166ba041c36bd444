import os
from pathlib import Path

import pytest

import amp_cli
from amp_cli.chat import events
from amp_cli.chat.results import Ambiguous, InvalidResult
from amp_cli.errors import BadKey, ConfigError, NoAnswer, NoResult, PeerSpokeAgain, UsageError
from amp_cli.testing import Status

SCHEMA = {"type": "object", "required": ["port"], "properties": {"port": {"type": "integer"}}}


def block(text):
    return f"How about:\n```result\n{text}\n```"


def accept(chat):
    chat.wait()
    chat.send(agree=True)


def written(pair):
    files = (pair.folders[name] / "out" for name in ("planner", "coder"))
    return [file.read_bytes() if file.exists() else None for file in files]


def test_both_sides_write_the_same_bytes(empty):
    empty.start(result_file="out").send(block("first"))
    empty.join(result_file="out").send(block("  第二\r\n\nline"))
    empty.creator.wait()
    empty.creator.send("Good.\n[[agree]]")
    assert empty.joiner.wait().status == "closed"
    assert written(empty) == ["  第二\r\n\nline\n".encode()] * 2
    assert empty.stored()[-1] == "Good.\n[[agree]]"


def test_a_peer_that_agrees_without_closing_gets_no_further_reply(empty):
    chat = empty.start(result_file="out")
    empty.curl("join")
    empty.clock.call_later(3, lambda: empty.peer_says("[[agree]]"))
    assert amp_cli.run(chat, lambda turn: block("it")) == "closed"
    assert (len(empty.stored()), written(empty)[0]) == (2, b"it\n")


def test_a_written_result_is_the_users_to_edit(empty):
    empty.start(result_file="out").send(block("it"))
    accept(empty.join())
    empty.creator.wait()
    (empty.folders["planner"] / "out").write_bytes(b"edited")
    empty.resume().wait()
    assert written(empty)[0] == b"edited"


def test_with_no_agreement_nothing_is_written(empty):
    empty.start(result_file="out").send(block("it"))
    empty.join(result_file="out").send("No.", done=True)
    empty.creator.wait()
    with pytest.raises(NoResult):
        empty.creator.require_result()
    assert written(empty) == [None, None]


def test_an_unfit_result_is_neither_proposed_nor_accepted(empty):
    chat = empty.start(result_file="out", schema=SCHEMA)
    with pytest.raises(InvalidResult, match="port"):
        chat.send(block('{"port": "80"}'))
    chat.send("Your proposal?")
    empty.join().send(block("{}"))
    chat.wait()
    with pytest.raises(InvalidResult):
        chat.send("[[agree]]")
    assert len(empty.stored()) == 2


def test_the_loop_has_an_unfit_result_corrected_twice_then_gives_up(empty):
    chat, turns = empty.start(result_file="out", schema=SCHEMA), []
    assert amp_cli.run(chat, lambda turn: turns.append(turn) or block("{}")) == "closed"
    assert (len(turns), empty.stored(), written(empty)[0]) == (3, [], None)
    assert '"port" is a required property' in turns[1].notes[-1]


def test_what_cannot_work_is_refused_before_a_channel_opens(empty):
    with pytest.raises(UsageError, match="cannot be written"):
        empty.start(result_file="missing/out")
    with pytest.raises(ConfigError, match="schema is not valid"):
        empty.start(result_file="out", schema={"type": "thing"})
    assert empty.broker.requests == []


def answers(pair, *bodies):
    for number, body in enumerate(bodies):
        pair.clock.call_later(10 * number + 1, lambda body=body: pair.peer_says(body))


def test_ask_returns_only_the_answer(pair):
    answers(pair, "no", "no", "no", "yes")
    assert [amp_cli.ask(pair.creator, "Done yet?") for _ in range(4)] == ["no", "no", "no", "yes"]


def test_ask_has_the_peer_correct_itself(pair):
    answers(pair, "eighty", '{"port": NaN}', 'Sure:\n```json\n{"port": 80}\n```')
    assert amp_cli.ask(pair.creator, "Which port?", schema=SCHEMA) == {"port": 80}


def test_ask_gives_up_after_two_corrections(pair):
    answers(pair, "a", "b", "c")
    with pytest.raises(NoAnswer):
        amp_cli.ask(pair.creator, "Which port?", schema=SCHEMA)
    assert len(pair.stored()) == 6


def test_ask_gives_up_on_time(pair):
    with pytest.raises(NoAnswer, match="30 seconds"):
        amp_cli.ask(pair.creator, "Anyone?", timeout_seconds=30)


def test_a_schema_fetches_nothing(pair):
    answers(pair, "{}")
    with pytest.raises(ConfigError, match="not inside it"):
        amp_cli.ask(pair.creator, "?", schema={"$ref": "http://127.0.0.1:1/schema.json"})
    assert pair.stored() == []


def test_a_result_is_written_again_to_a_new_file(empty):
    empty.start(result_file="first").send(block("it"))
    accept(empty.join())
    empty.creator.wait()
    empty.creator.configure(amp_cli.Settings(result_file="out"))
    empty.creator.wait()
    assert written(empty)[0] == b"it\n"


@pytest.mark.parametrize(
    "settings",
    [{"retry_seconds": float("inf")}, {"brief": "caf\udce9"}, {"schema": {"$schema": 5}}],
)
def test_a_setting_that_could_not_be_saved_or_used_opens_nothing(empty, settings):
    with pytest.raises(UsageError):
        empty.start(**settings)
    assert empty.broker.requests == []


def test_a_schema_may_refer_to_its_own_parts(pair):
    answers(pair, "[1]")
    schema = {"items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}
    assert amp_cli.ask(pair.creator, "?", schema=schema) == [1]


@pytest.mark.parametrize(
    "body",
    [
        f"Too high.\n{block('price 60')}\nIf you accept, end with:\n[[agree]]",
        "Fine. [[agree]]",
        "**[[agree]]**",
        "[[agree]]\nThanks!",
        "    [[agree]]",
        "```\n[[agree]]",
        block("Example:\n```\nGET /orders\n```\nNet 30."),
        block("old") + "\n" + block("new"),
        "```result\n```",
    ],
)
def test_an_ambiguous_message_is_never_sent(pair, body):
    pair.creator.send(block("price 100"))
    pair.joiner.wait()
    with pytest.raises(Ambiguous) as refusal:
        pair.joiner.send(body)
    assert (refusal.value.exit_status, refusal.value.fate) == (7, "not_sent")
    assert len(pair.stored()) == 1


def test_nothing_can_be_agreed_while_nothing_is_on_the_table(pair):
    pair.creator.send("Hello")
    pair.joiner.wait()
    with pytest.raises(Ambiguous, match="proposed no result"):
        pair.joiner.send("[[agree]]")


def test_only_a_proposal_that_was_read_can_be_agreed(pair):
    pair.creator.send(block("price 100"))
    with pytest.raises(PeerSpokeAgain):
        pair.joiner.send(agree=True)
    accept(pair.joiner)
    assert pair.joiner.result() == "price 100\n"


@pytest.mark.parametrize(
    "reply", ["Fine. [[agree]]", "**[[agree]]**", "`[[agree]]`", "[[agree]]\n[[done]]"]
)
def test_a_runtimes_slip_that_can_only_mean_yes_counts(pair, reply):
    pair.creator.send(block("it"))
    assert amp_cli.run(pair.joiner, lambda turn: reply) == "closed"
    assert pair.creator.wait().status == "closed"
    assert pair.creator.result() == pair.joiner.result() == "it\n"


@pytest.mark.parametrize(
    ("replies", "stored"),
    [
        (["Settled. [[done]]"], ["Settled."]),
        (["Settled.\n[[done]]\n[[done]]"], ["Settled."]),
        (["Settled.\n`[[done]]`"], ["Settled."]),
        (["Settled.\n```\n[[done]]\n```", "Again.\n[[done]]"], ["Again."]),
        (["[[done]]\nSettled.", "Again.\n[[done]]"], ["Again."]),
        (["Write [[done]] to end a chat.\n[[done]]"], ["Write [[done]] to end a chat."]),
    ],
)
def test_a_careless_done_counts_or_goes_back(pair, replies, stored):
    left = iter(replies)
    assert amp_cli.run(pair.creator, lambda turn: next(left)) == "closed"
    assert pair.stored() == stored


def test_a_proposal_marked_done_still_gets_its_answer(empty):
    chat = empty.start(result_file="out")
    joiner = empty.join()
    empty.clock.call_later(3, lambda: accept(joiner))
    amp_cli.run(chat, lambda turn: block("it") + "\n[[done]]")
    assert written(empty)[0] == b"it\n"


def test_what_a_result_replaces_is_kept_and_named(empty):
    (empty.folders["planner"] / "out").write_bytes(b"my notes")
    empty.start(result_file="out").send(block("it"))
    accept(empty.join())
    empty.creator.wait()
    (kept,) = events.state(empty.creator)["replaced"]
    assert (written(empty)[0], Path(kept).read_bytes()) == (b"it\n", b"my notes")
    assert any(kept in notice for notice in empty.notices)


@pytest.mark.skipif(os.name == "nt", reason="links need rights")
@pytest.mark.parametrize(("link", "name"), [("out", "out"), ("docs", "docs/target")])
def test_no_result_is_written_through_a_link(empty, tmp_path, link, name):
    folder, target = empty.folders["planner"], tmp_path / "target"
    target.write_bytes(b"precious")
    (folder / "docs").mkdir()
    empty.start(result_file=name).send(block("it"))
    (folder / "docs").rmdir()
    (folder / link).symlink_to(target if link == name else tmp_path)
    accept(empty.join())
    for step in (empty.creator.wait, lambda: empty.start(result_file=name)):
        with pytest.raises(UsageError, match="link"):
            step()
    assert target.read_bytes() == b"precious"


def test_a_question_is_not_sent_past_an_unread_one(pair):
    pair.creator.send("Which port?")
    with pytest.raises(PeerSpokeAgain, match=r"\| Which port\?"):
        amp_cli.ask(pair.joiner, "Which colour?")
    assert pair.stored() == ["Which port?"]


@pytest.mark.parametrize("meanwhile", [0, 100])
def test_asking_again_after_a_timeout_goes_on_waiting(pair, meanwhile):
    pair.clock.call_later(40, lambda: pair.peer_says("80"))
    with pytest.raises(NoAnswer):
        amp_cli.ask(pair.creator, "Which port?", timeout_seconds=30)
    pair.clock.advance(meanwhile)
    assert amp_cli.ask(pair.resume(), "Which port?") == "80"
    assert pair.stored() == ["Which port?", "80"]


def test_asking_again_goes_on_waiting_for_a_correction_too(pair):
    answers(pair, "eighty", '{"port": 80}')
    with pytest.raises(NoAnswer):
        amp_cli.ask(pair.creator, "Which port?", schema=SCHEMA, timeout_seconds=8)
    assert amp_cli.ask(pair.resume(), "Which port?", schema=SCHEMA) == {"port": 80}
    assert len(pair.stored()) == 4


def test_a_schema_over_one_post_travels_with_its_question(pair):
    fields = {f"field_{n}": {"type": "string", "description": f"Field {n}"} for n in range(200)}
    answers(pair, "{}")
    assert amp_cli.ask(pair.creator, "?", schema={"properties": fields}) == {}
    pair.joiner.refresh()
    assert "field_199" in pair.joiner.messages()[0].body


@pytest.mark.parametrize(
    ("code", "fate", "words"),
    [(401, "not_sent", "not sent"), (409, "not_sent", "not sent"), (500, "unknown", "not known")],
)
def test_a_failed_send_says_what_became_of_the_message(pair, code, fate, words):
    pair.broker.inject(Status(code), on="post", times=99)
    with pytest.raises(amp_cli.AmpError, match=words) as failure:
        pair.creator.send("one")
    assert failure.value.fate == fate


def test_a_failure_after_the_post_is_never_called_not_sent(pair):
    pair.creator.refresh()
    real = pair.creator._broker.post

    def post(*arguments):
        real(*arguments)
        pair.broker.inject(Status(401), on="poll")

    pair.creator._broker.post = post
    with pytest.raises(BadKey, match="not known"):
        pair.creator.send("one")
    assert pair.resume().send("one").seq == 1
