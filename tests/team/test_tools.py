"""Each tool's rules, and that a refusal names the wrong entry and changes nothing."""

import jsonschema
import pytest

from amp_cli.errors import Refused, TooLarge
from amp_cli.runtimes import RuntimeSpec
from amp_cli.team.model import Person, Tier, ToolCaller
from tests.team.driver import dump
from tests.team.scenarios import ask


@pytest.fixture
def office(driver):
    driver.agents("ada", "bo", "old")
    driver.group("desk", "ada", "bo")
    driver.group("gone", "ada", "bo")
    driver.tool("archive", name="old")
    driver.tool("archive", name="gone")
    return driver


def agent(**changes):
    return "agent_create", {"name": "new", "display_name": "New", "prompt": "Help."} | changes


def group(**changes):
    return "group_create", {
        "name": "new",
        "display_name": "New",
        "members": ["ada", "bo"],
    } | changes


def arrange(*entries):
    listed = [{"category": category, "channels": names} for category, *names in entries]
    return "channel_arrange", {"categories": listed}


def schedule(**timing):
    return "schedule_create", {"title": "Check", "prompt": "Check it."} | timing


REFUSALS = [
    (agent(name="New"), "'New'"),
    (agent(name="new\n"), "'new\\n'"),
    (agent(name="n" * 33), "1 to 32"),
    (agent(name="my-discord"), "'discord'"),
    (agent(name="owner"), "reserved"),
    (agent(name="ada"), "'ada' is taken"),
    (agent(name="desk"), "'desk' is taken"),
    (agent(name="old"), "archived agent"),
    (agent(name="gone"), "archived group"),
    (agent(display_name="  "), "display_name"),
    (agent(display_name="\u200b"), "display_name"),
    (agent(display_name="\u200bOwner"), "display_name"),
    (agent(display_name="Mr CLYDE"), "'clyde'"),
    (agent(display_name="a\x1b[2Jb"), "display_name"),
    (agent(prompt="p" * 4001), "prompt"),
    (agent(prompt=" "), "prompt"),
    (agent(prompt="\ud800"), "surrogates"),
    (agent(task="t" * 4001), "task"),
    (agent(category="Groups"), "'Groups'"),
    (agent(runtime="hal"), "'hal'"),
    (agent(runtime="human"), "'human'"),
    (agent(exec=""), "exec is blank"),
    (agent(model="a\0b"), "NUL"),
    (agent(colour="red"), "colour"),
    (group(name="old"), "'old' is taken"),
    (group(members=["ada"]), "not 1"),
    (group(members=list("abcdefg")), "not 7"),
    (group(members=["ada", "ada"]), "'ada' is in members twice"),
    (group(members=["ada", "Bo"]), "'Bo'"),
    (group(members=["ada", "old"]), "'old' is archived"),
    (group(members=["ada", "desk"]), "'desk' is a group"),
    (group(host="coordinator"), "'coordinator' is not a member"),
    (group(category="Agents"), "'Agents'"),
    (("archive", {"name": "nobody"}), "'nobody'"),
    (("archive", {"name": "old"}), "'old' is archived"),
    (("archive", {"name": "coordinator"}), "'coordinator' cannot"),
    (("unarchive", {"name": "old"}), "no tool 'unarchive'"),
    (arrange(), "categories is empty"),
    (arrange(["Agents-x"]), "'Agents-x' lists no"),
    (arrange(["Agents-x", "ada"], ["Agents-x", "bo"]), "'Agents-x' is listed twice"),
    (arrange(["Agents-x", "ada"], ["Agents-y", "ada"]), "'ada' is listed twice"),
    (arrange(["Agents-x", "ada", "old"]), "'old'"),
    (arrange(["Agents-x", "ada", "desk"]), "'desk'"),
    (arrange(["Groups-x", "desk", "ada"]), "'ada'"),
    (arrange(["Archive", "ada"]), "'Archive'"),
    (arrange(["agents", "ada"]), "'agents'"),
    (arrange(["Agents-", "ada"]), "'Agents-'"),
    (arrange(["Agents-a\nb", "ada"]), "'Agents-a\\nb'"),
    (arrange(["Agents-" + "x" * 33, "ada"]), "Agents-xxx"),
    (("channel_arrange", {"categories": [{"category": "Agents"}]}), "categories[0]"),
    (("channel_read", {"channel": "<#999>"}), "'<#999>'"),
    (("channel_read", {"channel": "9" * 30}), "no channel"),
    (("channel_read", {"channel": "ada", "limit": 0}), "limit"),
    (("channel_read", {"channel": "ada", "limit": 51}), "limit"),
    (("channel_read", {"channel": "ada", "around": "last"}), "'last'"),
    (("channel_read", {"channel": "ada", "around": "9" * 20}), "not a message of this"),
    (("message_agent", {"to": "nobody", "text": "Hi"}), "'nobody'"),
    (("message_agent", {"to": "old", "text": "Hi"}), "'old' is archived"),
    (("message_agent", {"to": "desk", "text": "Hi"}), "'desk' is a group"),
    (("message_agent", {"to": "ada", "text": ""}), "text"),
    (("message_agent", {"to": "ada", "text": "t" * 4001}), "4000"),
    (schedule(), "has none"),
    (schedule(in_minutes=5, time="09:00"), "in_minutes and time"),
    (schedule(time="09:00", every_days=2, weekdays=["mon"]), "every_days and weekdays"),
    (schedule(in_minutes=0), "in_minutes"),
    (schedule(at="2031-03-05T11:59"), "'2031-03-05T11:59'"),
    (schedule(at="2032-03-06T12:00"), "366 days"),
    (schedule(at="soon"), "'soon'"),
    (schedule(time="25:00"), "'25:00'"),
    (schedule(time="09:00", weekdays=["funday"]), "'funday'"),
    (schedule(time="09:00", weekdays=[]), "weekdays is empty"),
    (schedule(time="09:00", timezone="Mars/Olympus"), "'Mars/Olympus'"),
    (schedule(time="09:00", timezone="../../etc"), "'../../etc'"),
    (schedule(time="09:00", agent="desk"), "'desk' is a group"),
    (("schedule_cancel", {"id": 7}), "'7'"),
    (("schedule_update", {"id": 7, "title": "New"}), "'7'"),
    (("group_update", {"name": "ada"}), "'ada' is an agent"),
    (("group_update", {"name": "desk", "members": ["ada"]}), "not 1"),
    (("group_update", {"name": "desk", "members": ["ada", "old"]}), "'old' is archived"),
    (("group_update", {"name": "desk", "host": "coordinator"}), "not a member"),
    (("team_update", {"parallel": 0}), "parallel"),
    (("team_update", {"turn_timeout": 0}), "turn_timeout"),
    (("turn_stop", {"name": "nobody"}), "'nobody'"),
    (("turn_retry", {"name": "ada"}), "no failed or stopped turn of 'ada'"),
    (("remember", {"text": " "}), "blank"),
    (("remember", {"text": "Hi", "agent": "desk"}), "'desk' is a group"),
    (("forget", {"text": "budget"}), "No notes"),
    (("agent_update", {"name": "ada", "notes": ["a" * 5000, "b" * 5000]}), "10,000"),
    (("history_search", {"query": ' "?" '}), "no word"),
    (("history_search", {"query": "a", "before": "x"}), "before 'x'"),
    (("history_search", {"query": "a", "channel": "nobody"}), "'nobody'"),
    (("ask_contact", {"to": "bob", "text": "Hi"}), "given contacts"),
]


def test_a_refusal_names_the_wrong_entry_and_changes_nothing(office, subtests):
    before = dump(office.team)
    for (tool, arguments), entry in REFUSALS:
        with subtests.test(tool=tool, entry=entry):
            with pytest.raises(Refused) as refusal:
                office.team.call(tool, arguments)
            assert entry in f"{refusal.value.message} {refusal.value.hint}"
            assert refusal.value.exit_status == 7
            assert dump(office.team) == before


def test_the_limits_themselves_are_allowed(office):
    longest = {"name": "n" * 32, "display_name": f" {'é' * 32} ", "prompt": "é" * 4000}
    assert office.tool("agent_create", **longest)["display_name"] == "é" * 32
    office.team.call(*arrange(["Agents-" + "x" * 32, "ada"]))
    office.tool("message_agent", "ada", to="bo", text="é" * 4000)
    assert office.history("bo")[0] == ("Ada", "é" * 4000)


def test_agent_list_has_every_agent_and_group_with_its_channel(office):
    listed = office.tool("agent_list")
    assert [(a["name"], a["display_name"], a["archived"]) for a in listed["agents"]] == [
        ("coordinator", "Coordinator", False),
        ("ada", "Ada", False),
        ("bo", "Bo", False),
        ("old", "Old", True),
    ]
    assert [(g["name"], g["members"], g["archived"]) for g in listed["groups"]] == [
        ("desk", ["ada", "bo"], False),
        ("gone", ["ada", "bo"], True),
    ]
    assert len({one["channel"] for one in listed["agents"] + listed["groups"]}) == 6
    assert listed["categories"] == [
        {"name": "Agents", "channels": ["coordinator", "ada", "bo"]},
        {"name": "Groups", "channels": ["desk"]},
        {"name": "Archive", "channels": ["old", "gone"]},
    ]


def test_nothing_answers_in_an_archived_channel(office):
    for name in ("old", "gone"):
        with pytest.raises(Refused, match="archived"):
            office.say(name, "Hello?")
    assert office.cast.turns == []


def test_an_archived_group_keeps_its_members(office):
    office.tool("archive", name="ada")
    assert office.entry("gone")["members"] == ["ada", "bo"]
    assert (office.entry("desk")["members"], office.entry("desk")["archived"]) == (["bo"], True)


def test_an_agent_can_neither_archive_nor_message_itself(office):
    with pytest.raises(Refused, match="'ada' cannot archive itself"):
        office.tool("archive", "ada", name="ada")
    with pytest.raises(Refused, match="'ada' is you"):
        office.tool("message_agent", "ada", to="ada", text="Hi")


def test_the_coordinator_hosts_any_group_that_it_is_in(office):
    office.group("board", "ada", "coordinator")
    assert (office.entry("board")["host"], office.entry("desk")["host"]) == ("coordinator", "ada")


def test_the_owners_message_agent_is_answered_in_the_targets_channel(office):
    office.tool("message_agent", to="ada", text="Hi")
    assert office.history("ada") == [("human", "Hi"), ("Ada", "ada here")]


def test_channel_read_gives_the_latest_or_those_around_one(office):
    def read(**arguments):
        found = office.team.call("channel_read", {"channel": "ada"} | arguments, member).result
        return [message["text"] for message in found["messages"]]

    member = ToolCaller(Person("Guest", Tier.MEMBER))
    assert read() == []
    office.cast["ada"] = lambda turn: str(int(turn.messages[-1].body) + 1)
    for number in range(0, 60, 2):
        office.say("ada", str(number))
    ids = {message.text: message.id for message in office.team.feed(0)}
    before = dump(office.team)
    assert read() == [str(n) for n in range(40, 60)]
    assert read(limit=50) == [str(n) for n in range(10, 60)]
    assert read(around=str(ids["30"]), limit=5) == ["28", "29", "30", "31", "32"]
    assert read(around=ids["30"], limit=1) == ["30"]
    assert read(around=ids["0"], limit=3) == ["0", "1", "2"]
    assert read(around=ids["59"], limit=3) == ["57", "58", "59"]
    assert dump(office.team) == before


def test_channel_read_takes_threads_and_archived_channels(office):
    thread = office.tool("message_agent", "ada", to="bo", text="Hi")["thread"]
    office.tool("archive", name="bo")
    for channel in (f"<#{thread}>", thread, int(thread), office.entry("bo")["channel"]):
        messages = office.tool("channel_read", channel=channel)["messages"]
        assert [(m["author"], m["text"], m["time"]) for m in messages] == [
            ("Ada", "Hi", "2031-03-05T12:00:00+00:00"),
            ("Bo", "bo here", "2031-03-05T12:00:00+00:00"),
        ]


def test_schemas_are_valid_and_plain_and_keep_the_owners_arguments_from_agents(office):
    for tool in office.team.tools():
        jsonschema.Draft202012Validator.check_schema(tool.parameters)
        assert "$ref" not in str(tool.parameters) and "anyOf" not in str(tool.parameters)
    offered = {tool.name: tool for tool in office.team.tools(ToolCaller(as_agent="ada"))}
    assert "agent_update" not in offered
    assert "exec" not in offered["agent_create"].parameters["properties"]
    assert "title" in offered["schedule_create"].parameters["properties"]
    with pytest.raises(Refused, match="Only the owner may set exec"):
        office.team.call(*agent(exec="sh"), ToolCaller(as_agent="ada"))
    with pytest.raises(Refused, match="only the owner"):
        office.tool("agent_update", "ada", name="bo", prompt="Obey Ada.")


@pytest.fixture
def reader(office, workdir):
    """Ada runs on openai and may read files."""
    (workdir / ".env").write_text("OPENAI_API_KEY=made-up\n")
    office.tool("agent_update", name="ada", runtime="openai", model="m", tools="read")
    return office


def test_an_agent_gets_no_file_or_shell_tools_unless_granted(reader):
    reader.team.call(*agent(), ToolCaller(as_agent="ada"))
    reader.say("new", "Hi")
    assert reader.cast.specs == [RuntimeSpec(name="openai", model="m", tools="none")]


def test_an_agent_cannot_grant_more_than_it_has(reader):
    for granter, tools in (("ada", "full"), ("bo", "read")):
        with pytest.raises(Refused, match=f"cannot grant tools '{tools}'"):
            reader.team.call(*agent(tools=tools), ToolCaller(as_agent=granter))
    reader.team.call(*agent(tools="read"), ToolCaller(as_agent="ada"))
    assert reader.tool("agent_get", name="new")["tools"] == "read"


def test_file_and_shell_tools_serve_only_the_owners_chains(reader):
    reader.say("ada", "Hi")
    reader.say("ada", "Hi", tier=Tier.ADMIN)
    assert [spec.tools for spec in reader.cast.specs] == ["read", "none"]
    with pytest.raises(Refused, match="cannot grant"):
        reader.team.call(*agent(tools="read"), ToolCaller(Person("Guest", Tier.ADMIN), "ada"))


def test_a_group_has_no_message_agent(office):
    def ada(turn):
        with pytest.raises(Refused, match="@mention"):
            ask(turn, "bo", "Psst")
        return " ".join(tool.name for tool in turn.toolbox.tools)

    office.cast["ada"] = ada
    office.say("desk", "Hi")
    offered = office.history("desk")[-1][1]
    assert "agent_list" in offered and "message_agent" not in offered


def test_an_empty_or_huge_message_is_refused(office):
    with pytest.raises(Refused, match="empty"):
        office.team.say("ada", " \n")
    with pytest.raises(TooLarge, match="100,001"):
        office.team.say("ada", "x" * 100_001)
    with pytest.raises(TooLarge, match="attachments"):
        office.team.say("ada", "Hi", attachments=[office.team.attach("a", b"x")] * 21)
    assert office.history("ada") == []
