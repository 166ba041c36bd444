from dataclasses import replace

import pytest

from amp_cli.errors import ConfigError, RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import Host, Image, Reply, Turn, from_function
from tests.runtimes.conftest import KEY, TURN


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Monday\n", Reply("Monday")),
        ("\n \n    code()  \n\n\tmore\n\n", Reply("    code()  \n\n\tmore")),
        ("\ufeffMonday", Reply("Monday")),
        ("Monday\r\n\r\n [[done]] \r\n", Reply("Monday", done=True)),
        ("[[done]]", Reply("", done=True)),
        ("Yes\n[[agree]]", Reply("Yes\n[[agree]]")),
        ("[[done]]\nor not", Reply("[[done]]\nor not")),
        ("Finish with [[done]]", Reply("Finish with [[done]]")),
        (Reply("Bye\n[[done]]"), Reply("Bye", done=True)),
        (Reply("Bye", done=True), Reply("Bye", done=True)),
        (Reply("", done=True), Reply("", done=True)),
    ],
)
def test_output_becomes_a_reply(workdir, output, expected):
    assert from_function(lambda turn: output, Host(workdir=workdir)).reply(TURN) == expected


@pytest.mark.parametrize("output", ["", " \n\t", Reply(" "), None])
def test_nothing_is_not_a_reply(workdir, output):
    with pytest.raises(RuntimeFailed):
        from_function(lambda turn: output, Host(workdir=workdir)).reply(TURN)


def test_no_part_of_a_turn_carries_a_secret(workdir):
    text = f"a {KEY} b token-tail"
    turn = Turn(
        prompt=text,
        role="joiner",
        me=text,
        peer=text,
        messages=[Message(1, text, False, text)],
        notes=[text],
        instructions=text,
        context={text: text},
        images=[Image(1, text, "image/png", workdir)],
    )
    host = Host(workdir=workdir, secrets=["", "token", KEY, "token-tail"])
    seen = from_function(repr, host).reply(turn).body
    assert seen == repr(turn).replace(text, "a [secret removed] b [secret removed]")
    assert KEY not in repr(host)


def test_a_person_is_asked_and_can_finish(reply):
    assert reply("human", host={"ask": lambda: "Bye\n[[done]]"}) == Reply("Bye", done=True)
    with pytest.raises(ConfigError, match="terminal"):
        reply("human")


def test_each_turn_gets_its_own_transcript_cleaned(workdir):
    def compose(turn):
        bodies = [line.body for line in turn.messages]
        turn.messages.clear()
        return "/".join(bodies)

    runtime = from_function(compose, Host(workdir=workdir, secrets=[KEY]))
    for bodies in (["a", KEY], ["a", KEY, f"c {KEY}"], ["b", KEY, "c", "d"], ["b"]):
        lines = [Message(seq, "peer", False, body) for seq, body in enumerate(bodies, 1)]
        reply = runtime.reply(replace(TURN, messages=lines))
        assert reply.body == "/".join(bodies).replace(KEY, "[secret removed]")
