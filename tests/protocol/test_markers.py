"""What a message proposes or accepts, when it is written as carelessly as models write."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amp_cli.protocol import markers, transcript
from amp_cli.protocol.transcript import Message


@pytest.mark.parametrize(
    ("body", "proposal"),
    [
        ("```result\na\n```", "a\n"),
        ("~~~ Result json\na\n~~~\nOK?", "a\n"),
        ("```json result\r\n1\r\n```\r\n", "1\r\n"),
        ("````result\n```\ncode\n```\n````", "```\ncode\n```\n"),
        ("```result\n```py\ncode\n```\nmore\n```", "```py\ncode\n```\nmore\n"),
        ("  ```result\n  a\n    b\n  ```", "a\n  b\n"),
        ("```result\na\n```\n```test result\nok\n```", "a\n"),
        ("```result\na\n```\nAgain:\n```result\na\n```", "a\n"),
        ("```\ncode\n```\n```result\na\n```", "a\n"),
        ("```result\na\n```\nIf you accept, end with `[[agree]]`.", "a\n"),
        ("```result\na\n```\nIf you accept, end with:\n`[[agree]]`", "a\n"),
        ("```result\n[[agree]]\n```", "[[agree]]\n"),
        ("````markdown\n```result\nan example\n```\n````", None),
        ("```results\na\n```", None),
        ("```test result\nok\n```", None),
        ("> ```result\n> quoted\n> ```", None),
    ],
)
def test_a_clear_message(body, proposal):
    assert markers.read(body) == markers.Reading(proposal)


@pytest.mark.parametrize(
    "body",
    [
        "```result\nold\n```\n```result\nnew\n```",
        "```result\nnever closed",
        "```result\nglued```",
        "````result\na\n```",
        "```py\nopen\n```result\na\n```",
        "```result\nold, open\n```result\nnew\n```\n```",
        "```result\nExample:\n```\nGET /orders\n```\nNet 30.\n```",
        "```result\n- run\n  ```\n  make\n  ```\n```",
        "```result\n \n```",
        "```result of the tests\nok\n```",
        "```result\na\n```\n[[agree]]",
        "[[agree]]\n```result\na\n```",
        "```result\na\n```\nFine. [[agree]]",
        "To accept, reply with\n[[agree]]",
        "```revise\n<<<<<<< SEARCH\n100\n=======\n60\n>>>>>>> REPLACE\n```\n[[agree]]",
        "<<<<<<< SEARCH\n100\n=======\n60\n>>>>>>> REPLACE\n[[agree]]",
        "[[propose mine.txt]]\n[[agree]]",
        "```result.json\n60\n```\n[[agree]]",
        "1. Mine\n    ```result\n    60\n    ```\n[[agree]]",
    ],
)
def test_an_ambiguous_message_proposes_and_accepts_nothing(body):
    reading = markers.read(body)
    assert reading.flaw
    assert (reading.proposal, reading.agrees) == (None, False)


@pytest.mark.parametrize("text", ["Your ```result block is fine.", "```test result\nok\n```"])
def test_speaking_of_a_result_does_not_spoil_a_yes(text):
    assert markers.read(f"{text}\n[[agree]]").agrees


PROSE = st.sampled_from(
    ["Net 30.", "price 60", "", "Example:", "- item", "I cannot [[agree]] yet."]
)
FENCES = st.sampled_from(["```", "````", "~~~"])


@st.composite
def code(draw):
    """A block as a model writes one, inside or outside a result."""
    fence, indent = draw(FENCES), draw(st.sampled_from(["", "", "  "]))
    label = draw(st.sampled_from(["", "", "json", "test result"]))
    inner = draw(st.lists(PROSE | st.just("[[agree]]"), max_size=2))
    return [indent + line for line in (fence + label, *inner, fence)]


PARTS = st.lists(PROSE.map(lambda line: [line]) | code(), max_size=3).map(
    lambda parts: [line for part in parts for line in part]
)
QUOTED_MARKERS = [
    ["If you accept, end with:", "[[agree]]"],
    ["Write", "    [[agree]]"],
    ["> [[agree]]"],
    ["```", "[[agree]]"],
    ["```", "[[agree]]", "```"],
    ["Then say `[[agree]]`"],
]


@st.composite
def turns(draw):
    """A message's text, with what its writer meant to propose and whether it meant to accept."""
    lines, meant = draw(PARTS), None
    if draw(st.booleans()):
        if draw(st.booleans()) and draw(st.booleans()):
            lines += ["```result", "an old draft", "```"]
        fence, content = draw(FENCES), [f"terms {draw(st.integers(0, 3))}", *draw(PARTS)]
        meant = "".join(f"{line}\n" for line in content)
        lines += [f"{fence}result", *content]
        if has_end := draw(st.integers(0, 5)) > 0:
            lines += [fence, *draw(PARTS)]
        elif any(line.strip().startswith(fence) for line in content):
            lines.append(fence)  # with that missing too, nothing at all shows the slip
        if not has_end:
            return "\n".join(lines), meant, False
    accepts = draw(st.booleans())
    lines += ["Fine.", "[[agree]]"] if accepts else draw(st.sampled_from([[], *QUOTED_MARKERS]))
    return "\n".join(lines), meant, accepts


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(turns())
def test_a_message_is_read_as_it_was_meant_or_not_at_all(turn):
    body, meant, accepts = turn
    reading = markers.read(body)
    assert reading.proposal in (meant, None)
    assert reading.agrees <= (accepts and meant is None)
    assert reading.flaw or (reading.proposal, reading.agrees) == (meant, accepts)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 1), turns()), min_size=2, max_size=5))
def test_a_result_is_what_one_seat_proposed_and_the_other_accepted(posts):
    """Either seat may post at any time, so some posts are out of turn."""
    messages = [Message(seq, "", False, turn[0], seat) for seq, (seat, turn) in enumerate(posts)]
    if agreement := transcript.agreed(messages):
        seat, (_, own, accepts) = posts[agreement.accepted_seq]
        assert (accepts, own) == (True, None)
        before = posts[: agreement.accepted_seq]
        start = max((seq + 1 for seq, post in enumerate(before) if post[0] == seat), default=0)
        offered = {meant for _, (_, meant, _) in before[start:]} - {None}
        assert offered == {agreement.proposal.text}
