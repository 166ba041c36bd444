import pytest

from amp_cli.protocol import transcript
from amp_cli.protocol.text import harmless, is_awkward
from amp_cli.protocol.transcript import SEATS, Message, Move, is_stalled, next_move


def lines(*bodies, seat=0):
    """A body that starts with `>` is ours."""
    said = [(body.startswith(">"), body.removeprefix(">")) for body in bodies]
    return [
        Message(seq, "", mine, body, seat if mine else 1 - seat)
        for seq, (mine, body) in enumerate(said, 1)
    ]


@pytest.mark.parametrize(
    ("status", "role", "last", "move"),
    [
        ("open", "creator", None, Move.SPEAK),
        ("open", "joiner", None, Move.WAIT),
        ("open", "creator", ">a", Move.WAIT),
        ("open", "joiner", ">a", Move.WAIT),
        ("open", "creator", "a", Move.SPEAK),
        ("open", "joiner", "a", Move.SPEAK),
        ("pending_human", "joiner", "a", Move.STOP),
        ("closed", "creator", None, Move.STOP),
    ],
)
def test_next_move(status, role, last, move):
    seat = SEATS.index(role)
    assert next_move(status, seat, lines(last, seat=seat) if last else []) is move


@pytest.mark.parametrize(
    ("bodies", "reply", "stalled"),
    [
        ((">Thanks!", "Bye", ">Thanks", "Bye."), "Thanks!\n", True),
        ((">Thanks!", "Bye", ">Thanks!", "Bye"), "One more thing", False),
        ((">yes", "A?", ">yes", "B?"), "yes", False),
        ((">x", "id", ">x", "ID"), "x", False),
        (("Bye", ">Thanks", "Bye"), "Thanks", False),
        ((">Finished?", "Still running.", ">Finished?", "Still running."), "Finished?", False),
    ],
)
def test_is_stalled(bodies, reply, stalled):
    assert is_stalled(lines(*bodies), reply) is stalled


A, B = "```result\na\n```", "```result\nb\n```"


@pytest.mark.parametrize(
    ("bodies", "agreed"),
    [
        ((A, ">Fine.\n[[agree]]\n"), "a\n"),
        ((">" + A, "[[agree]]", ">Thanks"), "a\n"),
        ((A, ">" + B, "[[agree]]"), "b\n"),
        ((A, "Any thoughts?", ">[[agree]]"), "a\n"),
        ((A, "[[agree]]"), None),
        ((A, B, ">[[agree]]"), None),
        ((A, ">No.", "Sure?", ">[[agree]]"), None),
        ((A, ">I will not write [[agree]]"), None),
        ((A, f">Too high.\n{B}\nIf you accept, end with:\n[[agree]]"), None),
        ((A, f">{B}\n[[agree]]", "[[agree]]"), None),
        ((A, ">Too high. If 60 will do, end with:\n[[agree]]"), None),
        ((A, ">    [[agree]]"), None),
        ((A, ">```\n[[agree]]"), None),
        ((A, "```result\nb", ">[[agree]]"), None),
    ],
)
def test_agreed(bodies, agreed):
    found = transcript.agreed(lines(*bodies))
    assert (found and found.proposal.text) == agreed


def test_harmless_spells_out_controls_and_keeps_the_rest():
    assert harmless("a\x1b[2J\rb\u202e\x9b\r\n\t你 👩‍💻") == "a\\x1b[2J\\rb\\u202e\\x9b\n\t你 👩‍💻"


@pytest.mark.parametrize(
    ("markdown", "awkward"),
    [
        ("`" * 1000, True),
        ("[a" * 4000, True),
        ("[a] `b` " * 1000, False),
        ("- " * 500, True),
        ("> " * 99, True),
        ("- a\n  - b\n" + "-" * 300, False),
    ],
)
def test_is_awkward(markdown, awkward):
    assert is_awkward(markdown) is awkward
