"""What is invisible is spelled out. The console's tests read the same cases."""

import json
from pathlib import Path

import pytest

from amp_cli.protocol.text import harmless

CASES = json.loads(Path(__file__).with_name("invisible_cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_only_what_a_reader_would_miss_is_spelled_out(case):
    before, spelled, after = case["before"], case["spelled"], case["after"]
    shown = before + spelled.encode("unicode_escape").decode() + after
    assert harmless(before + spelled + after) == shown
    assert harmless(shown) == shown
