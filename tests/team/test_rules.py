from datetime import UTC, datetime, time

import pytest

from amp_cli.team import mentions
from amp_cli.team.model import TeamChannel
from amp_cli.team.timing import Repeat, next_run

MEMBERS = [
    TeamChannel(0, "agent", name, shown, False, None, None, (), None)
    for name, shown in [
        ("ed", "Editor"),
        ("ed-2", "Editor Two"),
        ("yan", "研究员"),
        ("c", "C++"),
        ("vix", "Fox🦊"),
    ]
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@ed, look", ["ed"]),
        ("**@EDITOR**", ["ed"]),
        ("@editor two please", ["ed-2"]),
        ("@ed-2 then @ed.", ["ed", "ed-2"]),
        ("请@研究员看看", ["yan"]),
        ("@C++?", ["c"]),
        ("@edward @ed-3 me@ed.example ed", []),
        ("_@Editor_ and __@vix__", ["ed", "vix"]),
        ("＠Editor", ["ed"]),
        ("@Fox, look", ["vix"]),
        ("@Fox🦊", ["vix"]),
        ("@all", ["ed", "ed-2", "yan", "c", "vix"]),
        ("@allison @ed_2 me_@ed", []),
        ("npm i @ed/core, see https://blog.example/@vix", []),
        ("@ed/@vix", ["ed", "vix"]),
        ("```py\n@ed\n```\n@vix", ["vix"]),
        ("~~~\n@ed", []),
        ("```@ed``` or `@yan`, @vix", ["vix"]),
        ("> @ed said so\nIs it, @vix?", ["vix"]),
    ],
)
def test_mentions(text, expected):
    assert mentions.mentioned(text, MEMBERS) == expected


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("repeat", "last", "expected"),
    [
        (Repeat(time(9), "UTC"), "2031-03-05T09:00", "2031-03-06T09:00"),
        (Repeat(time(9), "UTC", every_days=3), "2031-03-05T09:00", "2031-03-08T09:00"),
        (Repeat(time(9), "UTC", weekdays=("mon", "fri")), "2031-03-07T09:00", "2031-03-10T09:00"),
        # Monday in Auckland is still Sunday in UTC.
        (Repeat(time(9), "Pacific/Auckland", 1, ("mon",)), "2031-06-01T21:00", "2031-06-08T21:00"),
        # The clocks go forward: 9:00 stays 9:00, and the missing 2:30 runs at 3:30.
        (Repeat(time(9), "America/New_York"), "2031-03-08T14:00", "2031-03-09T13:00"),
        (Repeat(time(2, 30), "America/New_York"), "2031-03-08T07:30", "2031-03-09T07:30"),
        # The missing 23:30 ran at 0:30, and the next run is still three days after its own day.
        (Repeat(time(23, 30), "America/Nuuk", 3), "2031-03-30T01:30", "2031-04-02T00:30"),
        # The clocks go back, and the second 1:30 is passed over.
        (Repeat(time(1, 30), "America/New_York"), "2031-11-02T05:30", "2031-11-03T06:30"),
    ],
)
def test_the_next_run(repeat, last, expected):
    assert next_run(repeat, utc(last), utc(last)) == utc(expected)
