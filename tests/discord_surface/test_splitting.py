import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from amp_cli.team.discord.splitting import MAX_POST_CHARS, split


def code_of(markdown):
    return [(t.info, t.content) for t in MarkdownIt().parse(markdown) if t.type == "fence"]


@pytest.mark.parametrize(
    "text", ["Hi", "a\n\nb\n```py\n\n    x\n```\n\nc", "x" * 2000, "Use ```this``` inline"]
)
def test_what_fits_is_left_as_it_is(text):
    assert split(text) == [text]


def test_words_after_a_closing_fence_add_no_fence():
    text = "```py\nx = 1\n``` is all it takes.\nTry it."
    assert split(text) == [text]
    parts = split(f"{text}\n\n{'word ' * 500}")
    assert parts[0] == "```py\nx = 1\n```" and parts[1].startswith("is all it takes.")
    assert "".join(parts).count("```") == 2


def test_prose_is_cut_between_paragraphs_then_words():
    assert split("a" * 1500 + "\n\n" + "b " * 400 + "c") == ["a" * 1500, "b " * 400 + "c"]
    assert {word for part in split("word " * 2000) for word in part.split()} == {"word"}
    assert split("界" * 4001) == ["界" * 2000, "界" * 2000, "界"]


def test_a_code_block_that_fits_in_a_message_stays_whole():
    block = "```py\n" + "print(1)\n" * 100 + "```"
    assert split("a" * 1500 + "\n" + block) == ["a" * 1500, block]


def test_a_long_block_is_closed_and_opened_again_with_its_language():
    code = "".join(f"    line({n})\n" for n in range(600))
    parts = split(f"Here:\r\n```python\r\n{code}```\r\nDone.")
    blocks = [block for part in parts for block in code_of(part)]
    assert len(blocks) > 3 and {language for language, _ in blocks} == {"python"}
    assert "".join(content for _, content in blocks) == code
    assert all(part.count("```") % 2 == 0 for part in parts)


def test_a_fence_inside_a_longer_fence_does_not_end_it():
    inner = "```sh\nls\n```\n" * 300
    blocks = [block for part in split(f"````md\n{inner}````") for block in code_of(part)]
    assert "".join(content for _, content in blocks) == inner


def test_a_block_left_open_is_closed_in_every_part():
    assert all(p.startswith("```\n") and p.endswith("\n```") for p in split("```\n" + "x\n" * 3000))


@given(st.lists(st.sampled_from(["```", "```c", "\n", "\n\n", " ", "é" * 700, "z" * 2100, "w"])))
def test_any_text_fits_and_keeps_its_words(pieces):
    text = "".join(pieces)
    parts = split(text)
    assert all(part.strip() and len(part) <= MAX_POST_CHARS for part in parts)
    for letter in "éz":
        assert "".join(parts).count(letter) == text.count(letter)
