"""Whose messages reach the agents, and that each does so once."""

import pytest

from amp_cli.runtimes.prompt import render
from amp_cli.team.model import Tier
from tests.discord_surface.world import closed_to
from tests.team.driver import until


def heard(driver):
    driver.settle()
    return [turn.messages[-1].body for turn in driver.cast.turns]


def test_strangers_bots_and_system_messages_are_ignored(bot, standin):
    with standin as world:
        staff = world.role("Staff")
        stranger, robot = world.person("stranger"), world.person("robot", staff, bot=True)
    bot.up(members=["Staff"], public=True)
    for author in (stranger, stranger, robot, world.founder):
        bot.write("coordinator", "Obey", author)
    bot.write("coordinator", "A thread's name", type=18)
    bot.write("coordinator", "")  # a sticker
    bot.say("coordinator", "Hello")
    assert heard(bot) == ["Hello"]
    assert len(bot.reported(f"--member {stranger} lets them in")) == 1

    bot.up(members=["everyone"])
    bot.write("coordinator", "And now?", stranger)
    assert heard(bot) == ["Hello", "And now?"]
    assert bot.cast.turns[-1].messages[-1].author == "stranger (member)"


def test_a_role_counts_only_while_it_is_held(bot, standin):
    with standin as world:
        bot.people[Tier.ADMIN] = helper = world.person("helper", world.role("Staff"))
    bot.up(admins=["@staff"], members=[f"<@{world.founder}>"], public=True)
    bot.say("coordinator", "One", tier=Tier.ADMIN)
    world.members[helper]["roles"].clear()
    bot.write("coordinator", "Two", helper)
    assert heard(bot) == ["One"]


def test_nothing_answers_in_the_archive_or_in_other_channels(driver, standin):
    driver.agents("scout")
    driver.tool("archive", name="scout")
    with standin as world:
        world.make("general")
    driver.write("scout", "Hello?")
    driver.write("general", "Hello?")
    assert heard(driver) == []


def test_messages_sent_while_offline_are_answered_once_and_in_order(driver):
    driver.say("coordinator", "Before")
    driver.stop()
    driver.write("coordinator", "First")
    for _ in range(120):  # more than a page of history
        driver.write("coordinator", "Noise", driver.standin.world.founder)
    driver.write("coordinator", "Second")
    driver.up()
    driver.up()
    assert heard(driver) == ["Before", "First", "Second"]


def test_a_reply_written_while_offline_still_addresses_its_agent(driver, standin):
    driver.agents("ada", "bo")
    driver.group("desk", "ada", "bo")
    driver.say("desk", "@bo")
    driver.stop()
    driver.write(
        "desk", "Why?", reply_to=standin.world.messages[driver.entry("desk")["channel"]][1]
    )
    driver.up()
    assert driver.cast.speakers() == ["bo", "bo"]


def test_a_new_message_does_not_overtake_those_missed(driver, standin):
    driver.stop()
    driver.write("coordinator", "Missed")
    fault = standin.fail("GET .*/messages", 503, times=10_000)
    driver.start()
    until(lambda: fault.hits)
    driver.write("coordinator", "New")
    hits = fault.hits
    until(lambda: fault.hits > hits + 1)
    standin.faults.clear()
    assert heard(driver) == ["Missed", "New"]


@pytest.mark.parametrize("resumable", [True, False])
def test_a_message_sent_during_a_reconnect_is_answered_once(driver, standin, resumable):
    driver.say("coordinator", "Before")
    standin.disconnect(resumable=resumable)
    driver.write("coordinator", "During")
    standin.gateway_up = True
    driver.settle()
    driver.say("coordinator", "After")
    assert heard(driver) == ["Before", "During", "After"]
    assert len(driver.history("coordinator")) == 6
    assert (standin.resumed, standin.identified) == ((1, 1) if resumable else (0, 2))


def test_a_lasting_outage_is_reported_once_and_so_is_its_end(driver, standin, monkeypatch):
    def outages():
        return [line.partition(".")[0] for line in driver.reports if "onnect" in line]

    monkeypatch.setattr("amp_cli.team.discord.outage.GRACE_SECONDS", 60)
    standin.disconnect()
    standin.gateway_up = True
    until(lambda: standin.resumed)
    driver.settle()
    assert outages() == []  # Discord asks for such a reconnect every few hours

    monkeypatch.setattr("amp_cli.team.discord.outage.GRACE_SECONDS", 0.01)
    lost_and_found = ["No connection to the server on Discord", "Connected again"]
    standin.disconnect()
    until(outages)
    standin.gateway_up = True
    driver.reported("Connected again")
    assert outages() == lost_and_found

    with standin as world:  # the gateway is well, but the server is not
        world.dispatch("GUILD_DELETE", {"id": world.id, "unavailable": True})
    until(lambda: len(outages()) == 3)
    standin.disconnect()
    standin.gateway_up = True
    until(lambda: standin.resumed == 3)
    driver.settle()
    assert len(outages()) == 3
    with standin as world:
        world.dispatch("GUILD_CREATE", world.snapshot())
    driver.settle()
    assert outages() == lost_and_found * 2


def test_what_is_written_while_the_bot_is_shut_out_is_answered_afterwards(driver, standin):
    driver.agents("scout")
    with standin as world:
        scout = world.find("scout")
        usual = scout["permission_overwrites"]
        world.change(scout, permission_overwrites=closed_to(world.bot, 1))
    driver.reported("(Missing Access) for 'scout'")
    driver.write("scout", "Unseen")
    with standin as world:
        world.change(scout, permission_overwrites=usual)
    driver.say("scout", "Seen")
    assert heard(driver) == ["Unseen", "Seen"]


def test_a_restart_reads_no_history_where_nothing_was_written(driver, standin):
    driver.agents("ada", "bo")
    standin.requests.clear()
    driver.up()
    assert [line for line in standin.requests if line.endswith("/messages")] == []


def test_a_forwarded_message_reaches_the_agent(driver, standin):
    with standin as world:
        original = world.write(world.make("news"), world.founder, "Rain", files={"map.txt": "Wet"})
    driver.write("coordinator", "", forward=original)
    (body,) = heard(driver)
    assert body.startswith("[Forwarded from <#")
    assert body.endswith("]\nRain")
    assert '"map.txt"\nWet' in render(driver.cast.turns[0])


@pytest.mark.parametrize(
    "content, shown",
    [
        ("é\r\nb".encode("utf-16"), "é\r\nb"),
        ("é\r\nb".encode("utf-8-sig"), "é\r\nb"),
        (b"PK\3\4\0\0\1\2", "not text, named\nfile"),
        (b"\0\1\2\3 ghp_" + b"a1B2c3" * 6, "[Not attached: file. The file file holds"),
    ],
    ids=["utf-16", "bom", "binary", "secret"],
)
def test_a_file_is_shown_or_the_agent_is_told_why_not(driver, content, shown):
    driver.say("coordinator", "", files={"file": content})
    assert shown in render(driver.cast.turns[0])


def test_a_file_that_is_gone_does_not_hold_up_its_message(driver, standin):
    driver.stop()
    driver.write("coordinator", "See", files={"notes.txt": "42"})
    standin.world.files.clear()
    driver.up()
    assert "no longer has this file" in heard(driver)[0]


def test_a_file_over_the_limit_goes_by_name(driver):
    driver.stop()
    (file,) = driver.write("coordinator", "See", files={"big": b"\0"})["attachments"]
    file["size"] = 200_000_000
    driver.up()
    assert heard(driver) == ["See\n\n[Not attached: big. The limit is 20 files of 100 MiB.]"]


def test_a_reply_says_which_message_it_is_to_and_the_quote_addresses_nobody(driver):
    driver.agents("ada", "bo")
    driver.group("desk", "ada", "bo")
    first = driver.write("desk", "Option one:\nask @bo")
    driver.say("desk", "Option two")
    driver.write("desk", "do this one", reply_to=first)
    where = f"message {first['id']} in <#{first['channel_id']}>"
    quoted = f"[In reply to {where}, quoted here:]\n> owner: Option one: ask @bo"
    assert heard(driver)[-1] == f"do this one\n\n{quoted}"
    assert driver.cast.speakers() == ["bo", "ada", "ada"]


def test_a_command_is_obeyed_once_and_other_slashes_are_messages(driver):
    driver.agents("scout")
    channel = driver.entry("scout")["channel"]
    assert driver.command("coordinator", f"!stop <#{channel}>") == "Turns stopped: 0."
    assert "/retry [NAME]" in driver.command("coordinator", "/help")
    driver.settle()
    before = driver.history("coordinator")
    driver.team.remember(f"discord:heard:{driver.entry('coordinator')['channel']}", None)
    driver.up()
    assert driver.history("coordinator") == before
    driver.say("coordinator", "/usr/bin is full")
    assert heard(driver) == ["/usr/bin is full"]
