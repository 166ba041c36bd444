"""Asking a contact, when something goes wrong. The usual course is among the scenarios."""

from pathlib import Path

import pytest

import amp_cli
from amp_cli.errors import Refused
from amp_cli.listen import contacts
from amp_cli.team import contacts as team_contacts
from amp_cli.team.model import Tier
from amp_cli.team.runner import Runner
from tests.team.driver import Driver, dump, until
from tests.team.neighbour import Neighbour
from tests.team.scenarios import Gate, consult, last

TOKEN = "ghp_" + "a1B2c3" * 6


@pytest.fixture
def grace(team, cast, workdir):
    with Neighbour(workdir) as grace:
        team.call("agent_update", {"name": "coordinator", "contacts": ["Grace"]})
        cast["coordinator"] = consult()
        yield grace


def outcome(driver):
    return driver.history("coordinator")[-1][1]


def sent(workdir):
    return any(chat["turn_count"] for chat in amp_cli.chats(workdir=workdir))


@pytest.mark.parametrize("name, why", [("bob", "It has: grace"), ("amp://local/c/x", "Save the")])
def test_only_a_saved_contact_can_be_allowed(grace, driver, name, why):
    with pytest.raises(Refused) as refused:
        driver.tool("agent_update", name="coordinator", contacts=[name])
    assert why in refused.value.hint


def test_no_agent_gets_or_gives_a_contact_without_the_owner(grace, driver):
    made = {"name": "scout", "display_name": "Scout", "prompt": "Look."}
    with pytest.raises(Refused, match="contacts"):
        driver.tool("agent_create", "coordinator", contacts=["grace"], **made)
    driver.tool("agent_create", "coordinator", **made)
    with pytest.raises(Refused, match="owner has given contacts"):
        driver.tool("ask_contact", "scout", to="grace", text="Hi")
    with pytest.raises(Refused, match="may not ask 'bob'"):
        driver.tool("ask_contact", "coordinator", to="bob", text="Hi")
    assert grace.calls() == []


def test_a_question_with_a_secret_is_refused_and_not_counted(grace, driver):
    before = dump(driver.team)
    with pytest.raises(Refused, match="Not sent"):
        driver.tool("ask_contact", "coordinator", to="grace", text=f"Is {TOKEN} valid?")
    assert dump(driver.team) == before and grace.calls() == []


def test_a_command_without_a_chat_means_the_users_own(grace, driver, workdir):
    with amp_cli.start("My own", workdir=workdir) as own:
        driver.post("coordinator", "Go")
        until(lambda: sent(workdir))
        with amp_cli.resume(workdir=workdir) as found:
            assert found.id == own.id


def test_a_restart_waits_on_in_the_same_chat(grace, team, cast, workdir):
    with Runner(team, load=cast.load):
        team.say("coordinator", "Go")
        until(lambda: sent(workdir) and team.unfinished() == 1)
    assert grace.calls() == ["open"]
    grace.listen()
    with Runner(team, load=cast.load) as runner:
        (driver := Driver(team, runner, cast)).settle()
    assert outcome(driver) == "Heard: Port 8443."
    assert len(grace.asked) == 1 and grace.calls() == ["closed"]


def test_an_answer_that_came_just_before_a_crash_is_not_asked_for_again(
    grace, team, cast, monkeypatch
):
    def crash(*_):
        raise SystemExit

    grace.listen()
    with monkeypatch.context() as patch, Runner(team, load=cast.load) as runner:
        patch.setattr(team_contacts, "_reply", crash)
        team.say("coordinator", "Go")
        with pytest.raises(SystemExit):
            Driver(team, runner, cast).settle()
    with Runner(team, load=cast.load) as runner:
        (driver := Driver(team, runner, cast)).settle()
    assert outcome(driver) == "Heard: Port 8443." and len(grace.asked) == 1


def test_silence_ends_at_the_turn_timeout_and_a_retry_asks_again(grace, driver):
    driver.tool("team_update", turn_timeout=0.2)
    driver.say("coordinator", "Go")
    assert outcome(driver).endswith("could not answer: No answer came in 0.2 seconds.")
    assert grace.calls() == ["closed"]
    driver.tool("team_update", turn_timeout=20)
    grace.listen()
    driver.tool("turn_retry")
    assert outcome(driver) == "Heard: Port 8443." and len(grace.asked) == 1


def test_a_retry_does_not_reach_a_contact_that_the_owner_took_away(grace, driver):
    driver.tool("team_update", turn_timeout=0.2)
    driver.say("coordinator", "Go")
    driver.tool("agent_update", name="coordinator", contacts=[])
    driver.tool("turn_retry")
    assert "may no longer ask" in outcome(driver) and len(grace.calls()) == 1


def test_a_stop_withdraws_the_question_and_waiting_takes_no_turns_place(grace, driver):
    gate = grace.listen().script = Gate()
    driver.agents("scout")
    driver.tool("team_update", parallel=1)
    driver.post("coordinator", "Go")
    gate.reached()
    driver.post("scout", "Hello")
    until(lambda: len(driver.history("scout")) == 2)
    assert "coordinator asking grace (" in driver.command("scout", "/status")
    driver.command("scout", "/stop coordinator")
    until(lambda: grace.calls() == ["closed"])
    gate.open()
    assert driver.threads("coordinator")[0].messages[-1][1].endswith("stopped before answering.")


def test_a_revoked_link_comes_back_as_a_turn_with_a_members_rights(grace, driver):
    contacts.revoke(grace.folder, "ada")
    driver.say("coordinator", "Go")
    assert outcome(driver).startswith("Heard: grace (contact) could not answer:")
    assert "archive" not in [tool.name for tool in driver.cast.turns[-1].toolbox.tools]


def test_an_answer_too_long_for_a_message_comes_as_a_file(grace, driver):
    grace.listen().script = lambda turn: "word " * 30_000 + "Zanzibar"
    driver.say("coordinator", "Go")
    answer = last(driver.cast.turns[-1])
    assert answer.body.endswith("in answer.md.]")
    assert Path(answer.attachments[0].path).read_text().endswith("word Zanzibar")
    assert driver.tool("history_search", query="zanzibar")["messages"]


def test_files_leave_only_in_a_turn_with_the_owners_rights(grace, driver):
    def generous(turn):
        try:
            question = {"to": "grace", "text": "Well?", "attach": ["plan.txt"]}
            turn.toolbox.call("ask_contact", question)
        except Refused as refusal:
            return refusal.message
        return "Asked."

    grace.listen()
    driver.cast["coordinator"] = generous
    driver.say("coordinator", "Go", files={"plan.txt": "Buy low"})
    assert "attach" in outcome(driver)
    driver.say("coordinator", "Again", tier=Tier.ADMIN)
    assert "attach" in outcome(driver) and len(grace.asked) == 1
