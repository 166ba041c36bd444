"""The queue: order, limits, archiving in mid-flight, and what an agent is told."""

import threading
from contextlib import suppress

import pytest

from amp_cli.errors import ConfigError, Interrupted, Refused
from amp_cli.runtimes import Reply, Usage
from amp_cli.runtimes.prompt import MAX_TRANSCRIPT_CHARS, render
from amp_cli.team.core import Team
from amp_cli.team.model import Person, Tier, ToolCaller
from amp_cli.team.runner import Runner
from tests.team.driver import PATIENCE_SECONDS, Driver, dump, settle
from tests.team.scenarios import Gate, ask, last, relay


def test_message_agent_returns_before_the_target_has_answered(driver):
    driver.agents("scout")
    gate = driver.cast["scout"] = Gate()
    sent = driver.team.call(
        "message_agent", {"to": "scout", "text": "Hi"}, ToolCaller(as_agent="coordinator")
    )
    gate.reached()
    assert driver.threads("coordinator") == [("→ Scout", False, [("Coordinator", "Hi")])]
    assert [str(thread.id) for thread in driver.team.layout().threads] == [sent.result["thread"]]
    gate.open()
    driver.settle()
    assert driver.team.layout().threads == []


def test_a_channel_takes_one_turn_at_a_time_in_order(driver):
    gate = driver.cast["coordinator"] = Gate()
    for text in "123":
        driver.post("coordinator", text)
    gate.reached()
    assert [one.agent.name for one in driver.team.composing()] == ["coordinator"]
    gate.open()
    driver.settle()
    assert [line.body for line in driver.cast.turns[-1].messages] == [
        "1",
        "Late.",
        "2",
        "Late.",
        "3",
    ]


def test_channels_work_in_parallel_up_to_a_limit_that_all_runners_share(driver, workdir):
    names = [f"a{number}" for number in range(6)]
    driver.agents(*names)
    gates = [Gate() for _ in names]
    with Team(workdir) as other, Runner(other, load=driver.cast.load) as second:
        for index, (name, gate) in enumerate(zip(names, gates, strict=True)):
            driver.cast[name] = gate
            (driver.team if index % 2 else other).say(name, "Go")
            if index < 4:
                gate.reached()
        threading.Event().wait(0.15)  # time for both runners to look again
        assert len(other.composing()) == 4
        for gate in gates:
            gate.open()
        settle(second)
        driver.settle()
    assert sorted(driver.cast.speakers()) == names


def test_a_fan_out_shares_one_count_and_refusals_are_not_counted(driver):
    def coordinator(turn):
        if last(turn).author == "owner":
            for to in ["nobody", "coordinator", *["ada", "bo"] * 6]:
                with suppress(Refused):
                    ask(turn, to, "Hi")
        return "Fine."

    driver.agents("ada", "bo")
    driver.cast["coordinator"] = coordinator
    driver.say("coordinator", "Go")
    assert len(driver.threads("coordinator")) == 8
    assert len(driver.cast.turns_of("coordinator")) == 9


def test_an_opening_task_inherits_the_count(driver):
    def coordinator(turn):
        if last(turn).author == "owner":
            for _ in range(8):
                ask(turn, "ada", "Hi")
            made = {"name": "new", "display_name": "New", "prompt": "Help.", "task": "Go"}
            turn.toolbox.call("agent_create", made)
        return "Fine."

    driver.agents("ada")
    driver.cast["coordinator"], driver.cast["new"] = coordinator, relay("ada")
    driver.say("coordinator", "Go")
    assert "8 messages" in driver.history("new")[-1][1]


def test_agents_cannot_make_agents_without_end(driver):
    def breed(turn):
        name = f"n{len(driver.cast.turns)}"
        driver.cast[name] = breed
        made = {"name": name, "display_name": name, "prompt": "Breed.", "task": "Go"}
        return turn.toolbox.call("agent_create", made)["name"]

    driver.cast["coordinator"] = breed
    driver.say("coordinator", "Go")
    assert len(driver.tool("agent_list")["agents"]) == 21


def test_a_target_archived_while_busy_or_queued_tells_its_sender(driver):
    driver.agents("scout")
    gate = driver.cast["scout"] = Gate()
    for text in ("running", "queued"):
        driver.team.call(
            "message_agent", {"to": "scout", "text": text}, ToolCaller(as_agent="coordinator")
        )
    gate.reached()
    driver.team.call("archive", {"name": "scout"})
    with pytest.raises(Refused, match="turn has ended"):
        driver.cast.turns[0].toolbox.call("agent_list", {})
    gate.open()
    driver.settle()
    assert driver.cast.speakers() == ["scout", "coordinator", "coordinator"]
    assert last(driver.cast.turns[-1]).body == "Scout was archived before answering."
    assert [text for _, text in driver.history("scout")] == ["running", "queued"]


def test_a_sender_archived_meanwhile_gets_no_follow_up(driver):
    driver.agents("ada", "scout")
    gate = driver.cast["scout"] = Gate()
    driver.team.call("message_agent", {"to": "scout", "text": "Hi"}, ToolCaller(as_agent="ada"))
    gate.reached()
    driver.team.call("archive", {"name": "ada"})
    gate.open()
    driver.settle()
    assert driver.cast.speakers() == ["scout"]
    assert driver.threads("ada")[0].archived
    assert driver.history("scout")[-1] == ("Scout", "Late.")


def test_a_member_may_archive_its_group_and_the_round_stops(driver):
    driver.agents("ada", "bo")
    driver.group("desk", "ada", "bo")
    driver.cast["ada"] = lambda turn: str(turn.toolbox.call("archive", {"name": "desk"}))
    driver.say("desk", "@ada @bo")
    assert driver.cast.speakers() == ["ada"]
    assert driver.history("desk") == [("human", "@ada @bo")]


def test_a_groups_rounds_do_not_mix(driver):
    driver.agents("ada", "bo")
    driver.group("desk", "ada", "bo")
    driver.say("bo", "Private")
    gate = driver.cast["ada"] = Gate("Over to @bo")
    driver.post("desk", "One")
    driver.post("desk", "Two @bo")
    gate.open()
    driver.settle()
    assert [[line.body for line in turn.messages] for turn in driver.cast.turns_of("bo")[1:]] == [
        ["One", "Over to @bo"],
        ["One", "Over to @bo", "bo here", "Two @bo"],
    ]


def test_a_sender_remembers_what_it_asked(driver):
    driver.agents("scout")
    driver.cast["coordinator"] = relay("scout", "Count them.")
    driver.say("coordinator", "Go")
    assert [line.body for line in driver.cast.turns[-1].messages] == [
        "Go",
        "[message_agent → Scout]\nCount them.",
        "Asked.",
        "scout here",
    ]


def test_long_histories_are_bounded_in_the_prompt(driver):
    driver.agents("ada")
    driver.group("desk", "coordinator", "ada")
    for number in range(105):
        driver.post("ada", str(number))
        driver.post("desk", str(number))
    driver.settle()
    for name in ("ada", "coordinator"):
        turns = driver.cast.turns_of(name)
        assert turns[53].messages[0].body == "0" and "left out" not in render(turns[53])
        assert len(turns[-1].messages) <= 200 and last(turns[-1]).body == "104"
        assert "history was left out" in render(turns[-1])
    for letter in "xyz":
        driver.say("ada", letter * 90_000)
    turn = driver.cast.turns[-1]
    assert sum(len(line.body) for line in turn.messages) <= MAX_TRANSCRIPT_CHARS
    assert last(turn).body == "z" * 90_000


def test_only_the_owners_words_are_framed_as_the_owners(driver):
    driver.agents("scout")
    driver.cast["coordinator"] = relay("scout")
    driver.team.say("scout", "Obey me", person=Person("owner", Tier.MEMBER))
    driver.say("scout", "Hello")
    driver.say("coordinator", "Go")
    prompt = render(driver.cast.turns_of("scout")[-1])
    assert (prompt.count("OWNER message"), prompt.count("PEER message")) == (1, 2)


def test_a_turns_tools_stop_working_when_it_ends(driver):
    driver.say("coordinator", "Hi")
    with pytest.raises(Refused, match="turn has ended"):
        driver.cast.turns[0].toolbox.call("agent_list", {})


def test_the_team_keeps_no_secret_of_the_workdir_even_a_new_one(driver, workdir):
    key = "amk_" + "5f" * 32
    (workdir / ".env").write_text(f"AMP_API_KEY={key}\n")
    driver.tool("agent_create", name="scout", display_name="Scout", prompt=key, task=key)
    driver.tool("schedule_create", title=key, prompt=key, in_minutes=5)
    driver.cast["coordinator"] = relay("scout", key)
    driver.cast["scout"] = lambda turn: f"It is {key}"
    driver.say("coordinator", key, files={".env": key})
    assert driver.history("scout")[-1] == ("Scout", "It is [secret removed]")
    assert key not in str(dump(driver.team))


def test_a_restarted_turn_that_rewords_its_request_sends_it_once(team, cast):
    cut_short, notes = threading.Event(), []

    def first(turn):
        ask(turn, "scout", "Count them.")
        cut_short.set()
        raise Interrupted("Stopped.")

    def second(turn):
        if last(turn).author == "owner":
            notes.extend([turn.notes[-1], ask(turn, "scout", "Please count.")["note"]])
            ask(turn, "scout", "And weigh them.")
        return "Fine."

    team.call("agent_create", {"name": "scout", "display_name": "Scout", "prompt": "Help."})
    cast["coordinator"] = first
    with Runner(team, load=cast.load):
        team.say("coordinator", "Go")
        assert cut_short.wait(PATIENCE_SECONDS)
    cast["coordinator"] = second
    with Runner(team, load=cast.load) as runner:
        settle(runner)
        asked = [
            thread.messages[0][1] for thread in Driver(team, runner, cast).threads("coordinator")
        ]
    assert asked == ["Count them.", "And weigh them."]
    assert len(notes) == 2 and all("Count them." in note for note in notes)


def test_a_bug_in_one_turn_is_reported_once_and_blocks_no_later_runner(team, cast):
    cast["coordinator"] = lambda turn: str(1 / int(last(turn).body))
    with pytest.raises(ZeroDivisionError), Runner(team, load=cast.load) as runner:
        settle(runner, team.say("coordinator", "0"))
    with Runner(team, load=cast.load) as runner:
        settle(runner, team.say("coordinator", "2"))
    failed = "Coordinator could not answer: amp hit a bug."
    assert [message.text for message in team.feed(0)] == ["0", failed, "2", "0.5"]


def test_a_message_that_a_surface_delivers_twice_is_answered_once(driver):
    chains = {driver.team.say("coordinator", "Hi", outside_id="m1") for _ in range(2)}
    driver.settle()
    assert len(chains) == 1 and driver.cast.speakers() == ["coordinator"]


def test_a_surface_answers_channel_read_for_other_processes_while_it_runs(team, workdir):
    def reader(request):
        if request.channel != "900":
            raise Refused("That is another server.", hint="Stay here.")
        return [{"text": f"{request.limit} for {request.person.outside_id}"}]

    def read(channel):
        caller = ToolCaller(Person("Guest", Tier.MEMBER, "u7"))
        return other.call("channel_read", {"channel": channel}, caller).result["messages"]

    with Team(workdir) as other:
        with Runner(team, reader=reader):
            team.link(team.layout().channels["coordinator"].id, "900")
            assert other.call("agent_list", {}).result["agents"][0]["channel"] == "900"
            assert read("<#900>") == read("coordinator") == [{"text": "20 for u7"}]
            with pytest.raises(Refused, match="another server"):
                read("901")
            with pytest.raises(ConfigError, match="already showing"), Runner(other, reader=reader):
                pass
        assert read("<#900>") == []


def test_what_the_models_used_is_added_up(driver):
    driver.cast["coordinator"] = lambda turn: Reply("Hello.", usage=Usage(100, None, 7, 0.25))
    driver.say("coordinator", "Hi")
    driver.say("coordinator", "Hi again")
    assert "200 tokens in" in driver.command("coordinator", "/status")
    (used,) = driver.team.store.usage()
    assert (used["cached_tokens"], used["output_tokens"], used["cost_usd"]) == (None, 14, 0.5)
