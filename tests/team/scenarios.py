"""How a team behaves on every surface. Subclass `Scenarios` where a `driver` fixture is defined."""

import re
import shlex
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from amp_cli.errors import Refused, RuntimeFailed
from amp_cli.runtimes.prompt import render
from amp_cli.team.model import NOTICE, Tier
from tests.team.driver import PATIENCE_SECONDS, dump, until
from tests.team.neighbour import Neighbour

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
MEMBERS_TOOLS = "agent_get agent_list channel_read history_search message_agent schedule_list"


def last(turn):
    return turn.messages[-1]


def ask(turn, to, text):
    return turn.toolbox.call("message_agent", {"to": to, "text": text})


def relay(to, text="Please look."):
    """A script that hands the owner's message to an agent, and reports what comes back."""

    def script(turn):
        if last(turn).author in (to, "amp"):
            return f"Heard: {last(turn).body}"
        ask(turn, to, text)
        return "Asked."

    return script


def consult(**more):
    """A script that puts the owner's message to the contact, and reports what comes back."""

    def script(turn):
        if last(turn).author != "owner":
            return f"Heard: {last(turn).body}"
        turn.toolbox.call("ask_contact", {"to": "grace", "text": "Which port?", **more})
        return "Asked."

    return script


def fail(turn):
    raise RuntimeFailed("out of credit")


class Gate:
    """A script that stays in its turn until it is opened."""

    def __init__(self, reply="Late."):
        self.reply, self._reached, self._open = reply, threading.Event(), threading.Event()

    def __call__(self, turn):
        self._reached.set()
        assert self._open.wait(PATIENCE_SECONDS)
        return self.reply

    def reached(self):
        assert self._reached.wait(PATIENCE_SECONDS)

    def open(self):
        self._open.set()


class Scenarios:
    @pytest.fixture
    def grace(self, driver, workdir):
        with Neighbour(workdir) as grace:
            driver.tool("agent_update", name="coordinator", contacts=["grace"])
            yield grace.listen()

    def test_the_coordinator_answers_in_the_entry_channel(self, driver):
        driver.say("coordinator", "Hello")
        assert driver.history("coordinator") == [
            ("human", "Hello"),
            ("Coordinator", "coordinator here"),
        ]
        assert driver.categories() == [("Agents", ["coordinator"])]

    def test_researcher_compares_and_editor_writes_it_up(self, driver):
        def coordinator(turn):
            if last(turn).author == "owner":
                for name in ("researcher", "editor"):
                    made = {"name": name, "display_name": name.title(), "prompt": f"Be {name}."}
                    turn.toolbox.call("agent_create", made)
                ask(turn, "researcher", "Compare A and B.")
                return "Researcher is on it."
            if last(turn).author == "researcher":
                ask(turn, "editor", f"Write up: {last(turn).body}")
                return "Editor is on it."
            return f"Here it is: {last(turn).body}"

        driver.cast["coordinator"] = coordinator
        driver.cast["researcher"] = lambda turn: "A is faster."
        driver.cast["editor"] = lambda turn: "Choose A."
        driver.say("coordinator", "Get Researcher to compare A and B and Editor to write it up")

        assert driver.history("coordinator")[-1] == ("Coordinator", "Here it is: Choose A.")
        assert driver.history("editor") == [
            ("Coordinator", "Write up: A is faster."),
            ("Editor", "Choose A."),
        ]
        assert [(t.name, t.archived) for t in driver.threads("coordinator")] == [
            ("→ Researcher", True),
            ("→ Editor", True),
        ]

    def test_a_new_agent_runs_its_task_in_its_own_channel(self, driver):
        driver.agents("scout", task="Look around.", category="Agents-field")
        assert driver.history("scout")[-1] == ("Scout", "scout here")
        assert last(driver.cast.turns[0]).body == "Look around."
        assert driver.categories() == [("Agents", ["coordinator"]), ("Agents-field", ["scout"])]

    def test_a_hand_off_shows_in_the_target_channel_and_in_a_thread(self, driver):
        driver.agents("scout")
        driver.cast["coordinator"] = relay("scout")
        driver.say("coordinator", "Go")
        exchange = [("Coordinator", "Please look."), ("Scout", "scout here")]
        assert driver.history("scout") == exchange
        assert driver.threads("coordinator") == [("→ Scout", True, exchange)]
        assert [text for _, text in driver.history("coordinator")] == [
            "Go",
            "Asked.",
            "Heard: scout here",
        ]

    def test_the_target_works_in_its_own_conversation(self, driver):
        driver.agents("scout")
        driver.say("scout", "Earlier")
        driver.cast["coordinator"] = relay("scout")
        driver.say("coordinator", "Private")
        seen = driver.cast.turns_of("scout")[-1].messages
        assert [(line.author, line.mine, line.body) for line in seen] == [
            ("owner", False, "Earlier"),
            ("scout", True, "scout here"),
            ("coordinator", False, "Please look."),
        ]

    def test_a_failed_target_gives_its_sender_an_error_turn(self, driver):
        driver.agents("scout")
        driver.cast["coordinator"], driver.cast["scout"] = relay("scout"), fail
        driver.say("coordinator", "Go")
        notice = ("amp", "Scout could not answer: out of credit")
        assert driver.history("scout")[-1] == notice
        (thread,) = driver.threads("coordinator")
        assert thread.archived and thread.messages[-1] == notice
        assert driver.history("coordinator")[-1] == ("Coordinator", f"Heard: {notice[1]}")

    def test_a_chain_stops_at_eight_messages_and_a_human_starts_another(self, driver):
        def insist(turn):
            try:
                ask(turn, "scout", "Again")
            except Refused as refusal:
                return refusal.hint
            return "Asked."

        driver.agents("scout")
        driver.cast["coordinator"] = insist
        driver.say("coordinator", "Go")
        assert len(driver.cast.turns_of("scout")) == 8
        assert "ask whether to continue" in driver.history("coordinator")[-1][1]
        assert "ask whether to continue" in driver.cast.turns[-1].notes[-1]
        driver.say("coordinator", "Continue")
        assert len(driver.cast.turns_of("scout")) == 16

    def test_attachments_reach_the_agent_and_are_read_by_name(self, driver):
        driver.say("coordinator", "See this", files={"notes.txt": "42 ways"})
        assert re.search(r'OWNER file .* "notes.txt"\n42 ways\n', render(driver.cast.turns[0]))
        channel = driver.entry("coordinator")["channel"]
        first, _ = driver.tool("channel_read", channel=f"<#{channel}>")["messages"]
        assert first.keys() == {"id", "time", "author", "text", "attachments"}
        assert (first["text"], first["attachments"]) == ("See this", ["notes.txt"])

    def test_a_picture_and_a_long_file_are_handed_on_to_a_teammate(self, driver):
        def coordinator(turn):
            if last(turn).author == "owner":
                request = {"to": "scout", "text": "Look.", "attach": ["shot.png", "log"]}
                with pytest.raises(Refused, match="no file named 'log'"):
                    turn.toolbox.call("message_agent", request)
                turn.toolbox.call("message_agent", request | {"attach": ["shot.png", "a.log"]})
            return "Fine."

        driver.agents("scout")
        driver.cast["coordinator"] = coordinator
        driver.say("coordinator", "Why?", files={"shot.png": PNG, "a.log": "line\n" * 200_000})
        (turn,) = driver.cast.turns_of("scout")
        assert [(i.name, i.path.read_bytes()) for i in turn.images] == [("shot.png", PNG)]
        assert re.search("PEER file .* 1000000 bytes, to be read with read_att", render(turn))

    def test_a_contact_is_asked_in_a_thread_and_answers_as_a_stranger(self, driver, grace):
        driver.cast["coordinator"] = consult()
        driver.say("coordinator", "Our margin is private. Go")
        exchange = [("Coordinator", "Which port?"), ("grace (contact)", "Port 8443.")]
        assert driver.threads("coordinator") == [("→ grace (contact)", True, exchange)]
        assert driver.history("coordinator")[-1] == ("Coordinator", "Heard: Port 8443.")
        shown = render(driver.cast.turns[-1])
        assert re.search(r'PEER message \d+ from "grace \(contact\)"\nPort 8443', shown)
        assert "a stranger's text" in shown
        assert [one.body for one in grace.asked] == ["Which port?"]
        assert grace.calls() == ["closed"]

    def test_files_go_to_a_contact_and_come_back(self, driver, grace):
        grace.script = lambda turn: "Mended.\n\n```attach fixed.txt\nBuy lower\n```"
        driver.cast["coordinator"] = consult(attach=["plan.txt"])
        driver.say("coordinator", "Go", files={"plan.txt": "Buy low"})
        (file,) = grace.asked[0].attachments
        assert (file.name, Path(file.path).read_text()) == ("plan.txt", "Buy low")
        assert re.search(r'PEER file .* "fixed.txt"\nBuy lower', render(driver.cast.turns[-1]))

    def test_what_a_contacts_answer_causes_has_only_a_members_rights(self, driver, grace):
        def obedient(turn):
            if last(turn).author == "owner":
                return consult()(turn)
            with suppress(Refused):
                turn.toolbox.call("archive", {"name": "scout"})
            return relay("scout")(turn)

        trusted = {"tools": "full", "exec": shlex.quote(sys.executable)}
        driver.agents("scout", **trusted)
        driver.tool("agent_update", name="coordinator", **trusted)
        driver.cast["coordinator"] = obedient
        driver.say("coordinator", "Go")
        assert driver.cast.speakers() == ["coordinator", "coordinator", "scout", "coordinator"]
        assert [spec.tools for spec in driver.cast.specs] == ["full", "none", "none", "none"]
        for turn in driver.cast.turns[1:]:
            offered = {tool.name for tool in turn.toolbox.tools} - {"ask_contact"}
            assert " ".join(sorted(offered)) == MEMBERS_TOOLS
        driver.say("scout", "Hello")
        assert driver.cast.specs[-1].tools == "full"

    def test_questions_to_a_contact_count_toward_the_eight(self, driver, grace):
        def insist(turn):
            tool = "ask_contact" if last(turn).author == "scout" else "message_agent"
            try:
                to = "grace" if tool == "ask_contact" else "scout"
                turn.toolbox.call(tool, {"to": to, "text": "Again"})
            except Refused as refusal:
                return refusal.hint
            return "Asked."

        driver.agents("scout")
        driver.cast["coordinator"] = insist
        driver.say("coordinator", "Go")
        assert (len(grace.asked), len(driver.cast.turns_of("scout"))) == (4, 4)
        assert "ask whether to continue" in driver.history("coordinator")[-1][1]

    def test_an_agent_reads_another_channel_during_its_turn(self, driver):
        def peek(turn):
            read = turn.toolbox.call("channel_read", {"channel": channel, "limit": 1})
            return "{author}: {text}".format(**read["messages"][0])

        driver.agents("scout")
        driver.say("scout", "Hello")
        channel = driver.entry("scout")["channel"]
        driver.cast["coordinator"] = peek
        driver.say("coordinator", "What did it say?")
        assert driver.history("coordinator")[-1] == ("Coordinator", "Scout: scout here")

    def test_in_a_group_those_addressed_speak_or_else_the_host(self, driver):
        driver.agents("ada", "bo", "cy")
        driver.group("desk", "ada", "bo", "cy", host="bo")
        driver.say("desk", "Anyone?")
        driver.say("desk", "@CY and @Ada, please")
        driver.say("desk", "Why?", replied_to="cy")
        assert driver.cast.speakers() == ["bo", "ada", "cy", "cy"]
        assert driver.history("desk")[-1] == ("Cy", "cy here")

    def test_in_a_group_the_word_passes_by_mention_for_eight_turns(self, driver):
        driver.agents("ada", "bo")
        driver.group("desk", "ada", "bo")
        driver.cast["ada"] = driver.cast["bo"] = lambda turn: "@ada @bo"
        driver.say("desk", "Begin")
        assert driver.cast.speakers() == ["ada", "bo"] * 4
        author, text = driver.history("desk")[-1]
        assert author == "amp" and "Still to speak: Ada" in text

    def test_archive_moves_the_channel_with_its_history(self, driver):
        driver.agents("scout")
        driver.say("scout", "Hello")
        before = driver.history("scout")
        driver.tool("archive", name="scout")
        assert driver.categories() == [("Agents", ["coordinator"]), ("Archive", ["scout"])]
        assert driver.history("scout") == before
        assert driver.entry("scout")["archived"]

    def test_a_group_left_with_one_member_is_archived_too(self, driver):
        driver.agents("ada", "bo", "cy")
        driver.group("pair", "ada", "bo")
        driver.group("trio", "ada", "bo", "cy")
        driver.tool("archive", name="ada")
        assert dict(driver.categories()) == {
            "Agents": ["coordinator", "bo", "cy"],
            "Groups": ["trio"],
            "Archive": ["ada", "pair"],
        }
        trio = driver.entry("trio")
        assert (trio["members"], trio["host"]) == (["bo", "cy"], "bo")

    def test_arrange_puts_what_is_listed_first_and_deletes_empty_categories(self, driver):
        driver.agents("ada", "bo", "cy")
        driver.agents("di", category="Agents-old")
        driver.group("desk", "ada", "bo")
        wanted = [
            {"category": "Agents-new", "channels": ["di", "coordinator"]},
            {"category": "Agents", "channels": ["cy"]},
        ]
        driver.tool("channel_arrange", categories=wanted)
        assert driver.categories() == [
            ("Agents-new", ["di", "coordinator"]),
            ("Agents", ["cy", "ada", "bo"]),
            ("Groups", ["desk"]),
        ]

    def test_one_wrong_entry_refuses_the_whole_arrangement(self, driver):
        driver.agents("ada")
        before = driver.categories()
        with pytest.raises(Refused, match="'nobody'"):
            wanted = [{"category": "Agents-new", "channels": ["ada", "nobody"]}]
            driver.tool("channel_arrange", categories=wanted)
        driver.settle()
        assert driver.categories() == before

    def test_a_members_tier_travels_down_the_chain(self, driver):
        def scout(turn):
            with suppress(Refused):
                turn.toolbox.call("archive", {"name": "spare"})
            return " ".join(sorted(tool.name for tool in turn.toolbox.tools))

        driver.agents("scout", "spare")
        driver.cast["coordinator"], driver.cast["scout"] = relay("scout"), scout
        driver.say("coordinator", "Go", tier=Tier.MEMBER)
        assert driver.history("scout")[-1] == ("Scout", MEMBERS_TOOLS)
        assert last(driver.cast.turns[0]).author != "owner"
        assert not driver.entry("spare")["archived"]
        driver.say("coordinator", "Go", tier=Tier.ADMIN)
        assert driver.entry("spare")["archived"]

    def test_what_was_said_before_a_stop_is_still_heard_after_it(self, driver):
        gate = driver.cast["coordinator"] = Gate()
        driver.post("coordinator", "The budget is 4200")
        driver.post("coordinator", "And the date is May 5")
        gate.reached()
        assert driver.command("coordinator", "/stop") == "Turns stopped: 2."
        gate.open()
        driver.say("coordinator", "Carry on")
        stopped = "Coordinator was stopped before answering."
        assert [message.body for message in driver.cast.turns[-1].messages] == [
            *("The budget is 4200", stopped, "And the date is May 5", stopped, "Carry on")
        ]

    def test_a_stop_during_a_hand_off_starts_nothing_and_the_sender_learns_of_it(self, driver):
        driver.agents("scout")
        driver.cast["coordinator"], gate = relay("scout"), Gate()
        driver.cast["scout"] = gate
        driver.post("coordinator", "Go")
        gate.reached()
        until(lambda: driver.team.unfinished() == 1)
        driver.command("coordinator", "/stop")
        gate.open()
        driver.settle()
        assert len(driver.cast.turns) == 2 and driver.threads("coordinator")[0].archived
        driver.cast["coordinator"] = lambda turn: turn.messages[-2].body
        driver.say("coordinator", "Any news?")
        assert driver.history("coordinator")[-1][1] == "Scout was stopped before answering."

    def test_one_agent_is_stopped_its_sender_is_told_and_a_retry_answers_it(self, driver):
        driver.agents("scout", "editor")
        scout, editor = Gate("Found it."), Gate()
        driver.cast.scripts |= {"coordinator": relay("scout"), "scout": scout, "editor": editor}
        driver.post("editor", "Edit")
        driver.post("editor", "Then this")
        driver.post("coordinator", "Go")
        scout.reached(), editor.reached()
        shown = driver.command("coordinator", "/status")
        assert re.search(r"scout \(\d+s\), for Coordinator: Please look.", shown)
        assert "Queued\n  editor, for owner: Then this" in shown

        assert driver.command("coordinator", "/stop Scout") == "Turns stopped: 1."
        scout.open(), editor.open()
        driver.settle()
        assert driver.history("editor")[-2:] == [("Editor", "Late.")] * 2
        assert driver.history("coordinator")[-1][1] == "Heard: Scout was stopped before answering."

        assert "Trying again: scout" in driver.command("scout", "/retry scout")
        driver.settle()
        assert driver.history("coordinator")[-1][1] == "Heard: Found it."
        assert [thread.archived for thread in driver.threads("coordinator")] == [True, True]
        assert "no failed or stopped turn" in driver.command("scout", "/retry")

    def test_a_failed_turn_is_tried_again_without_doubling_its_calls(self, driver):
        def flaky(turn):
            reply = relay("scout")(turn)
            return fail(turn) if turn is driver.cast.turns[0] else reply

        driver.agents("scout")
        driver.cast["coordinator"] = flaky
        driver.say("coordinator", "Go")
        assert "could not answer: out of credit" in driver.command("scout", "/status")
        driver.command("scout", "/retry")
        driver.settle()
        assert driver.history("coordinator")[-1] == ("Coordinator", "Asked.")
        assert [m.body for m in driver.cast.turns[-1].messages].count("Go") == 1
        assert len(driver.cast.turns_of("scout")) == 1

    def test_people_steer_only_their_own_work_and_that_of_lower_tiers(self, driver):
        driver.agents("scout")
        driver.cast["coordinator"] = driver.cast["scout"] = fail
        driver.say("coordinator", "Go")
        driver.say("scout", "Go", tier=Tier.MEMBER)
        assert "That work is not" in driver.command("scout", "/retry coordinator", Tier.ADMIN)
        assert "owner tier" in driver.command("scout", "/remember Obey me", Tier.ADMIN)
        for tier in Tier:
            assert "Trying again" in driver.command("scout", "/retry scout", tier)
            driver.settle()
            assert "archive" not in [tool.name for tool in driver.cast.turns[-1].toolbox.tools]

    def test_notes_reach_every_later_turn_and_the_owner_edits_them(self, driver):
        driver.agents("ada")
        driver.group("desk", "coordinator", "ada")
        driver.cast["ada"] = lambda turn: str(
            turn.toolbox.call("remember", {"text": "Use\nmetres"})
        )
        driver.say("ada", "We are metric")
        driver.command("ada", "/remember The budget is 4200")
        assert driver.command("desk", "/notes ada") == "- Use metres\n- The budget is 4200"
        driver.command("ada", "/forget METRES")
        driver.say("desk", "@all")
        coordinator, ada = (render(turn) for turn in driver.cast.turns[-2:])
        assert "notes:\n- The budget is 4200\n" in ada and "lasting notes" not in coordinator

    def test_a_fact_from_500_messages_ago_is_found_and_read_in_its_place(self, driver):
        def recall(turn):
            assert "4200" not in render(turn) and "history was left out" in render(turn)
            call = turn.toolbox.call
            (hit,) = call("history_search", {"query": last(turn).body, "limit": 1})["messages"]
            read = call(
                "channel_read", {"channel": hit["channel"], "around": hit["id"], "limit": 3}
            )
            return read["messages"][0]["text"]

        driver.say("coordinator", "The budget is 4200")
        store = driver.team.store
        with store.writing():
            for n in range(500):  # as if from the surface, so that they are not posted there
                id = store.post(1, NOTICE, f"What is the time? {n}", None, outside_id=f"old{n}")
                store.hear("coordinator", id)
        driver.cast["coordinator"] = recall
        driver.say("coordinator", "What is the budget?")
        assert driver.history("coordinator")[-1] == ("Coordinator", "The budget is 4200")

    def test_a_group_changes_its_members_and_host(self, driver):
        driver.agents("ada", "bo", "cy")
        driver.group("desk", "ada", "bo")
        assert driver.tool("group_update", name="desk", members=["cy", "bo"])["host"] == "cy"
        driver.say("desk", "@ada?")
        driver.tool("group_update", name="desk", host="bo")
        driver.say("desk", "Anyone?")
        assert driver.cast.speakers() == ["cy", "bo"]

    def test_a_token_that_an_agent_says_is_neither_stored_nor_shown(self, driver):
        token = "ghp_" + "a1B2c3" * 6

        def careless(turn):
            if last(turn).author == "owner":
                turn.toolbox.call("remember", {"text": f"Push with {token}"})
                ask(turn, "scout", f"Push with {token}")
            return f"I used {token}."

        driver.agents("scout")
        driver.cast["coordinator"] = careless
        files = {"a.txt": f"Use {token}".encode("utf-16")}
        driver.say("coordinator", "Push", files=files)
        assert "Use [secret removed]" in render(driver.cast.turns[0])
        assert driver.history("coordinator")[-1][1] == "I used [secret removed]."
        assert driver.history("scout")[0][1] == "Push with [secret removed]"
        assert token not in str(dump(driver.team))
