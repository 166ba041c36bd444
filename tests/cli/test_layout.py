"""Text at a terminal's width."""

import pytest

from amp_cli.cli.layout import cells, table, wrap

COMMAND = "amp login --broker https://broker.example.com --username maria"


@pytest.mark.parametrize("width", [20, 40, 80])
@pytest.mark.parametrize(
    "hint", ["It has expired, so run `{}`, and try again.", "Log in first: {}"]
)
def test_a_command_is_never_broken_and_no_word_is_lost(width, hint):
    lines = wrap(hint.format(COMMAND), width).split("\n")
    assert sum(COMMAND in line for line in lines) == 1
    assert all(len(line) <= width or line.strip("`,") == COMMAND for line in lines)
    assert " ".join(lines) == hint.format(COMMAND)


@pytest.mark.parametrize("width", [40, 80])
def test_a_table_fits_and_keeps_its_ids(width):
    row = ("0123abcdj", "peer's turn", "小助手@example.com", "商定订单接口 " * 12)
    lines = table([("CHAT", "STATE", "PEER", "GOAL"), row], width).split("\n")
    assert max(map(cells, lines)) <= width
    assert all(any(cell[:12] in line for line in lines) for cell in row)
