"""history_search: what a query finds, however it is typed."""

import pytest

from amp_cli.team.core import Team

SAID = [
    "The budget is 4200 euros",
    "We budgeted nothing for the café",
    "预算是四千二百元",
    "Use the C++ client, NOT the old-style one",
    "euros is the budget's currency",
]


def search(team, query, **more):
    return team.call("history_search", {"query": query, **more}).result


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("BUDGET", [4, 1, 0]),
        ("euros budget", [4, 0]),
        ('"budget is"', [0]),
        ("“budget is”", [0]),
        ("cafe", [1]),
        ("预算", [2]),
        ("算预", []),
        ("４２００", [0]),
        ('c++ NOT old-style* ("client', [3]),
        ("channel:1 OR \0text", []),
        ("zebra 4200", [0]),
    ],
)
def test_what_a_query_finds(team, query, expected):
    for text in SAID:
        team.say("coordinator", text)
    assert [one["text"] for one in search(team, query)["messages"]] == [SAID[n] for n in expected]


def test_older_matches_come_page_by_page(team):
    for number in range(5):
        team.say("coordinator", f"Draft {number}")
    first = search(team, "draft", limit=3)
    oldest = first["messages"][-1]["id"]
    assert f"before {oldest}" in first["note"]
    rest = search(team, "draft", limit=3, before=oldest)
    assert [one["text"] for one in rest["messages"]] == ["Draft 1", "Draft 0"]
    assert "note" not in rest


def test_a_long_file_is_searched_and_shown_around_the_match(team):
    file = team.attach("plan.txt", b"filler " * 5000 + b"the code is 7731 " + b"filler " * 5000)
    team.say("coordinator", "See this", attachments=[file])
    (found,) = search(team, "7731")["messages"]
    assert "the code is 7731" in found["text"] and len(found["text"]) < 700


def test_a_hand_off_is_found_once(driver):
    driver.agents("ada")
    driver.tool("message_agent", "coordinator", to="ada", text="Count the apples")
    assert [one["channel"] for one in search(driver.team, "apples")["messages"]] == ["ada"]


def test_an_index_that_was_cut_short_is_finished_at_the_next_start(team, workdir, monkeypatch):
    monkeypatch.setattr("amp_cli.team.store._INDEX_BATCH", 2)
    for text in SAID:
        team.say("coordinator", text)
    with team.store.writing():
        team.store.sql("INSERT INTO words (words) VALUES ('delete-all')")
        team.store.set("old_messages", len(SAID))
    notices = []
    for _ in range(2):
        with Team(workdir, notify=notices.append) as reopened:
            assert len(search(reopened, "the")["messages"]) == 4
    assert len(notices) == 1 and notices[0].startswith("Indexing 5 older messages")
