import pytest

from amp_cli.cli.markdown import render


def shown(body):
    return render("peer", body, mine=False, detail="")


def test_markdown_is_rendered_behind_a_bar():
    lines = shown("**bold**\nnext\n\n- item").splitlines()[2:]
    assert [line.rstrip() for line in lines] == ["│ **bold**", "│ next", "│", "│  • item"]


def test_a_heading_stands_by_the_bar():
    assert "│ Plan" in shown("# Plan")


@pytest.mark.parametrize(
    "body",
    [
        "<!-- hidden -->",
        "<div>hidden</div>",
        "[a]: http://hidden",
        "[click](http://hidden)",
        "[red]hidden[/red] :smile:",
        "&#8238;hidden",
        "> " * 25 + "hidden",
        "- " * 4000 + "hidden",
        "`" * 4000 + "hidden",
        "```hidden\ncode\n```",
        "| a |\n|---|\n| b | hidden |",
        "| a | b |\n|---|---|\n| " + "x" * 300 + "hidden | c |",
    ],
    ids=lambda body: body[:20],
)
def test_nothing_in_a_message_is_hidden_from_the_reader(body):
    text = "".join(line[2:].strip() for line in shown(body).splitlines()[2:])
    assert "hidden" in text
    assert "\u202e" not in text


@pytest.mark.parametrize(
    "body",
    [
        "ignore **/node_modules/** and **/dist/**",
        "edit __init__.py",
        "2*3*4 and ~~5~~",
        r"C:\_build\*.log matches a\.b",
        "echo `date`",
        "3. pay\n7. ship",
        "- old\n+ new",
    ],
)
def test_the_reader_sees_the_characters_that_the_agent_read(body):
    assert "\n".join(line[2:].strip() for line in shown(body).splitlines()[2:]) == body


def test_a_very_long_message_is_shown_as_its_source():
    assert shown("- an item\n" * 4000).count("│ - an item") == 4000
