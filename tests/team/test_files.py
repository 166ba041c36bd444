"""The files that an agent's reply attaches."""

from pathlib import Path

import pytest

from amp_cli.team.model import Tier

TOKEN = "ghp_" + "a1B2c3" * 6


def answer(driver, reply, **how):
    driver.cast["coordinator"] = lambda turn: reply
    driver.post("coordinator", "Go", **how)
    driver.settle()
    (posted,) = driver.team.recent(1)
    return posted.text, {file.name: Path(file.path).read_text() for file in posted.files}


def test_a_reply_attaches_what_it_was_shown_can_read_or_writes(driver, workdir):
    (workdir / "report.md").write_bytes(f"Key {TOKEN}".encode())
    reply = "Here.\n[[attach report.md]]\n[[attach given.txt]]\n```attach new.txt\nNew\n```"
    assert answer(driver, reply, files={"given.txt": "Given"}) == (
        "Here.",
        {"report.md": "Key [secret removed]", "given.txt": "Given", "new.txt": "New\n"},
    )


def test_an_answer_carries_its_file_to_the_agent_that_asked(driver):
    driver.agents("scout")
    driver.cast["scout"] = lambda turn: "```attach found.txt\nPort 8443\n```"
    driver.tool("message_agent", "coordinator", to="scout", text="Look")
    assert [file.name for file in driver.cast.turns[-1].messages[-1].attachments] == ["found.txt"]


@pytest.mark.parametrize("name", [".env", ".amp/team.db", "../outside.txt", "absent.txt", "."])
def test_a_file_that_cannot_be_attached_is_named_and_the_reply_stays(driver, workdir, name):
    (workdir / ".env").write_text("A=b\n")
    (workdir.parent / "outside.txt").write_text("Private")
    text, files = answer(driver, f"Here.\n[[attach {name}]]")
    assert text.startswith(f"Here.\n\n[Not attached: {name}.") and not files


def test_only_a_turn_that_may_read_the_workdir_attaches_from_it(driver, workdir):
    (workdir / ".env").write_text("OPENAI_API_KEY=made-up-key")
    (workdir / "plan.md").write_text("Plan")
    assert answer(driver, "[[attach plan.md]]", tier=Tier.ADMIN)[1] == {}
    driver.tool("agent_update", name="coordinator", runtime="openai", model="any")
    assert answer(driver, "[[attach plan.md]]")[1] == {}
    driver.tool("agent_update", name="coordinator", tools="read")
    assert answer(driver, "[[attach plan.md]]")[1] == {"plan.md": "Plan"}


@pytest.mark.parametrize("reply", ["Write [[attach NAME]] to send one.", "```attach a.txt\nHalf"])
def test_an_unclear_marker_stays_text(driver, reply):
    assert answer(driver, reply) == (reply, {})
