import pytest

import amp_cli
from amp_cli.chat.results import InvalidResult
from amp_cli.errors import ConfigError, NoAnswer, NoResult, UsageError

SCHEMA = {"type": "object", "required": ["port"], "properties": {"port": {"type": "integer"}}}


def block(text):
    return f"How about:\n```result\n{text}\n```"


def written(pair):
    files = (pair.folders[name] / "out" for name in ("planner", "coder"))
    return [file.read_bytes() if file.exists() else None for file in files]


def test_both_sides_write_the_same_bytes(empty):
    empty.start(result_file="out").send(block("first"))
    empty.join(result_file="out").send(block("  第二\r\n\nline"))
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
    empty.join().send("[[agree]]")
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
    empty.join().send("[[agree]]")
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
