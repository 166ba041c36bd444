"""channel_read, which on Discord reaches beyond the team's own channels."""

import re

import pytest

from amp_cli.errors import Refused
from amp_cli.team.model import Person, Tier, ToolCaller
from tests.discord_surface.world import CATEGORY, DM, PRIVATE_THREAD, THREAD, VOICE, closed_to

HISTORY = 1 << 16


@pytest.fixture
def read(driver):
    def read(channel, tier=None, **more):
        caller = ToolCaller(Person("Guest", tier, driver.people[tier])) if tier else ToolCaller()
        arguments = {"channel": f"<#{channel['id']}>", **more}
        return driver.team.call("channel_read", arguments, caller).result["messages"]

    return read


def texts(messages):
    return [message["text"] for message in messages]


def test_the_latest_messages_or_those_around_one_come_oldest_first(read, standin):
    with standin as world:
        general, empty = world.make("general"), world.make("empty")
        posts = [world.write(general, world.founder, str(n)) for n in range(130)]
    assert texts(read(general)) == [str(n) for n in range(110, 130)]
    assert texts(read(general, around=posts[5]["id"], limit=3)) == ["4", "5", "6"]
    assert read(empty) == []
    with pytest.raises(Refused, match="not a message of this channel"):
        read(general, around="7")


def test_forwarded_text_embeds_and_file_names_are_included(read, standin):
    with standin as world:
        general = world.make("general")
        original = world.write(world.make("news"), world.founder, "Rain", files={"a.png": "."})
        world.write(general, world.founder, "Look", forward=original)
        world.write(general, world.founder, "", embeds=[{"title": "CI", "description": "Red"}])
    first, second = read(general)
    assert (first["author"], first["attachments"]) == ("founder", ["a.png"])
    source = f"<#{original['channel_id']}>, message {original['id']}"
    assert texts([first, second]) == [f"Look\n\n[Forwarded from {source}]\nRain", "CI\nRed"]


def test_an_archived_thread_is_read_as_far_as_its_channel_may_be(read, driver, standin):
    with standin as world:
        home = world.make("general", overwrites=closed_to(driver.people[Tier.MEMBER], 1))
        thread = world.make("idea", THREAD, home["id"])
        world.write(thread, world.founder, "Old")
        thread["thread_metadata"]["archived"] = True
    assert texts(read(thread, Tier.ADMIN)) == ["Old"]
    with pytest.raises(Refused):
        read(thread, Tier.MEMBER)


def test_a_private_thread_is_read_only_for_its_members(read, driver, standin):
    with standin as world:
        thread = world.make("aside", PRIVATE_THREAD, world.make("general")["id"])
        world.write(thread, world.founder, "Psst")
        world.thread_members.add((thread["id"], driver.people[Tier.ADMIN]))
    assert texts(read(thread, Tier.ADMIN)) == ["Psst"]
    with pytest.raises(Refused):
        read(thread, Tier.MEMBER)


def test_the_speakers_access_counts_in_an_agents_turn(driver, standin):
    def peek(turn):
        try:
            return turn.toolbox.call("channel_read", {"channel": hidden["id"]})["messages"][0][
                "text"
            ]
        except Refused:
            return "Refused."

    with standin as world:
        hidden = world.make("salaries", overwrites=closed_to(driver.people[Tier.MEMBER], 1))
        world.write(hidden, world.founder, "Plenty")
    driver.cast["coordinator"] = peek
    driver.say("coordinator", "Read it", tier=Tier.MEMBER)
    driver.say("coordinator", "Read it")
    assert [text for _, text in driver.history("coordinator")[1::2]] == ["Refused.", "Plenty"]


def test_everything_else_gets_the_same_refusal(read, standin):
    with standin as world:
        others = [
            {"id": "12345678901234567"},
            world.make("direct", DM),
            world.make("voice", VOICE),
            world.make("Things", CATEGORY),
            world.make("elsewhere", guild_id="99"),
            world.make("not-for-the-owner", overwrites=closed_to(world.owner, 1)),
            world.make("not-for-the-bot", overwrites=closed_to(world.bot, 1)),
            world.make("no-history", overwrites=closed_to(world.bot_role, 0, HISTORY)),
        ]
    for channel in others:
        with pytest.raises(Refused, match="is not a text channel or thread of this server"):
            read(channel)


def test_a_failed_read_is_a_refusal_and_the_bot_carries_on(read, standin):
    with standin as world:
        general = world.make("general")
    standin.fail("GET .*/messages", 503)
    with pytest.raises(Refused, match="could not be read: Discord answered 503"):
        read(general)
    assert read(general) == []


def test_an_agent_reads_around_a_message_that_was_forwarded_to_it(driver, standin):
    def look(turn):
        channel, around = re.search(
            r"from (<#\d+>), message (\d+)", turn.messages[-1].body
        ).groups()
        read = turn.toolbox.call("channel_read", {"channel": channel, "around": around, "limit": 3})
        return " ".join(texts(read["messages"]))

    with standin as world:
        general = world.make("general")
        posts = [world.write(general, world.founder, str(n)) for n in range(30)]
    driver.cast["coordinator"] = look
    driver.write("coordinator", "What led to this?", forward=posts[4])
    driver.settle()
    assert driver.history("coordinator")[-1] == ("Coordinator", "3 4 5")


def test_a_channel_is_read_by_name_unless_two_readable_ones_have_it(driver, standin):
    with standin as world:
        general = world.make("general")
        world.write(general, world.founder, "Hello")
        world.make("general", overwrites=closed_to(world.owner, 1))
    for name in ("general", "#General"):
        assert texts(driver.tool("channel_read", channel=name)["messages"]) == ["Hello"]
    with standin as world:
        twin = world.make("general")
    with pytest.raises(Refused, match="Several") as refusal:
        driver.tool("channel_read", channel="general")
    assert re.findall(r"\d+", refusal.value.hint) == [general["id"], twin["id"]]
    with pytest.raises(Refused, match="'nowhere' is not a text channel"):
        driver.tool("channel_read", channel="nowhere")
