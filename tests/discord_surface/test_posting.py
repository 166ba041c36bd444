"""What agents post, and that each post appears once whatever fails."""

import math

import pytest

from amp_cli.runtimes.prompt import render
from tests.discord_surface.world import INVITED, THREAD, TOKEN
from tests.team.conftest import StillClock
from tests.team.driver import dump, until
from tests.team.scenarios import Gate, relay

POST = "POST /webhooks/"
LONG = "\n".join(letter * 1500 for letter in "abc")
EXCHANGE = [("Coordinator", "Please look."), ("Scout", "scout here")]


def texts(driver, name="coordinator"):
    return [text for author, text in driver.history(name) if author != "human"]


def test_an_agent_never_pings(driver, standin):
    driver.cast["coordinator"] = lambda turn: f"@everyone <@{standin.world.owner}>"
    driver.say("coordinator", "Hello")
    assert texts(driver) == [f"@everyone <@{standin.world.owner}>"]
    assert standin.world.pings == []


def test_typing_shows_for_as_long_as_the_turn_lasts(driver, standin, monkeypatch):
    monkeypatch.setattr("amp_cli.team.discord.surface.TYPING_SECONDS", 0.01)
    monkeypatch.setattr("amp_cli.team.discord.surface.LOOK_SECONDS", 0.02)
    gate = driver.cast["coordinator"] = Gate()
    driver.post("coordinator", "Hello")
    until(lambda: standin.world.typed[:3] == ["coordinator"] * 3)
    gate.open()


def test_a_long_reply_comes_in_parts_with_whole_fences(driver):
    driver.cast["coordinator"] = lambda turn: "```py\n" + "print(1)\n" * 500 + "```"
    driver.say("coordinator", "Hello")
    parts = texts(driver)
    assert len(parts) == 3 and "".join(parts).count("print(1)") == 500
    assert all(part.startswith("```py\n") and part.endswith("\n```") for part in parts)


@pytest.mark.parametrize("skip", [0, 2])
@pytest.mark.parametrize(
    "outcome, lands", [(429, False), (502, False), (502, True), ("drop", False), ("drop", True)]
)
def test_each_part_is_posted_once(driver, standin, outcome, lands, skip):
    driver.cast["coordinator"] = lambda turn: LONG
    fault = standin.fail(POST, outcome, lands=lands, skip=skip)
    driver.say("coordinator", "Hello")
    assert fault.hits == 1 and texts(driver) == LONG.split("\n")


def test_the_same_words_twice_are_not_taken_for_a_lost_post(driver, standin):
    driver.say("coordinator", "One")
    standin.fail(POST, 500)
    driver.say("coordinator", "Two")
    driver.up()
    driver.say("coordinator", "Three")
    assert texts(driver) == ["coordinator here"] * 3


def test_more_rate_limits_than_the_library_waits_out(driver, standin):
    fault = standin.fail(POST, 429, times=12)
    driver.say("coordinator", "Hello")
    assert fault.hits == 12 and texts(driver) == ["coordinator here"]


def test_a_lost_post_is_found_even_if_its_webhook_is_then_deleted(driver, standin):
    fault = standin.fail(POST, "hang", lands=True)
    driver.post("coordinator", "Hello")
    until(lambda: fault.hits)
    driver.stop()
    standin.world.webhooks.clear()
    driver.up()
    assert texts(driver) == ["coordinator here"]


def test_one_webhook_serves_a_channel_until_someone_deletes_it(driver, standin):
    standin.fail("POST /channels/.*/webhooks", "drop", lands=True)
    driver.say("coordinator", "One")
    driver.up()
    driver.say("coordinator", "Two")
    assert len(standin.world.webhooks) == 1
    standin.world.webhooks.clear()
    driver.say("coordinator", "Three")
    assert len(texts(driver)) == 3 and standin.refusals == []


def test_a_webhook_that_someone_moves_carries_no_post_out_of_the_channel(driver, standin):
    driver.say("coordinator", "One")
    with standin as world:
        (webhook,) = world.webhooks.values()
        webhook["channel_id"] = world.make("general")["id"]
    driver.say("coordinator", "Two")
    assert driver.history("general") == [] and len(texts(driver)) == 2


def test_a_webhook_with_no_maker_is_someone_elses(driver, standin):
    with standin as world:
        del world.create_webhook(world.find("coordinator")["id"], {"name": "other"})["user"]
    driver.say("coordinator", "Hello")
    assert texts(driver) == ["coordinator here"] and len(standin.world.webhooks) == 2


def test_a_channel_with_no_room_for_a_webhook_holds_up_no_other(driver, standin):
    driver.agents("scout")
    with standin as world:
        for _ in range(15):
            hook = world.create_webhook(world.find("scout")["id"], {"name": "other"})
            hook["user"] = world.user(world.founder)
    driver.post("scout", "Hello")
    driver.reported("Cannot post in #scout: Discord answered 400 (Maximum number of webhooks")
    driver.post("coordinator", "Hello")
    until(lambda: texts(driver))
    with standin as world:
        del world.webhooks[hook["id"]]
    driver.settle()
    assert texts(driver, "scout") == ["scout here"]
    assert driver.reported("Able to post in #scout again.")


def test_a_post_that_discord_blocks_is_shown_in_the_terminal(driver, standin):
    standin.world.blocked_words.append("turnip")
    driver.cast["coordinator"] = lambda turn: turn.messages[-1].body.lower()
    driver.say("coordinator", "TURNIP")
    driver.say("coordinator", "CARROT")
    notice, answer = texts(driver)
    assert "refused a post" in notice and answer == "carrot"
    assert driver.reported("automatic moderation). Coordinator wrote:\nturnip")


def test_a_name_that_discord_refuses_does_not_lose_the_answer(driver):
    driver.tool("agent_create", name="all", display_name="Everyone", prompt="Help.")
    driver.say("all", "Hello")
    assert driver.history("all")[-1] == ("amp", "all here")


def test_what_is_said_in_the_terminal_shows_from_the_first_start_on(bot):
    bot.team.say("coordinator", "Before")
    bot.up()
    bot.stop()
    bot.team.say("coordinator", "", attachments=[bot.team.attach("plan.md", b"Go.")])
    bot.up()
    answer = ("Coordinator", "coordinator here")
    assert bot.history("coordinator") == [answer, ("owner", "[Attachment: plan.md]"), answer]


def test_an_agent_made_and_archived_while_offline_gets_its_channel_and_posts(driver):
    driver.stop()
    driver.agents("scout", task="Look.")
    driver.tool("archive", name="scout")
    driver.up()
    assert dict(driver.categories())["Archive"] == ["scout"]
    assert driver.history("scout") == [("owner", "Look.")]


def test_schedules_fire(driver):
    driver.team.store.clock = clock = StillClock()
    driver.tool("schedule_create", title="Tea", prompt="Make tea.", in_minutes=5)
    clock.advance(minutes=5)
    until(lambda: "coordinator here" in texts(driver))


def test_a_token_from_the_environment_reaches_neither_agents_nor_posts(bot, workdir, monkeypatch):
    (workdir / ".env").unlink()
    monkeypatch.setenv("DISCORD_BOT_TOKEN", TOKEN)
    bot.cast["coordinator"] = lambda turn: f"Found {TOKEN}"
    bot.up()
    bot.say("coordinator", f"Oops {TOKEN}", files={".env": TOKEN})
    assert TOKEN not in repr(dump(bot.team)) and "[secret removed]" in render(bot.cast.turns[0])
    assert texts(bot) == ["Found [secret removed]"]
    assert TOKEN not in repr(bot.tool("channel_read", channel="coordinator"))


class TestThreads:
    @pytest.fixture(autouse=True)
    def scout(self, driver):
        driver.agents("scout")
        driver.cast["coordinator"] = relay("scout")

    @pytest.mark.parametrize("lands", [False, True])
    @pytest.mark.parametrize("step", ["POST .*/threads", POST, "PATCH /channels/"])
    def test_a_failure_at_any_step_leaves_one_whole_thread(self, driver, standin, step, lands):
        fault = standin.fail(step, 503, lands=lands, times=3)
        driver.say("coordinator", "Go")
        assert fault.hits and driver.threads("coordinator") == [("→ Scout", True, EXCHANGE)]
        assert texts(driver) == ["Asked.", "Heard: scout here"]

    def test_a_webhook_that_is_gone_does_not_cost_the_thread(self, driver, standin):
        standin.fail(POST, 404, code=10015)
        driver.say("coordinator", "Go")
        assert driver.threads("coordinator") == [("→ Scout", True, EXCHANGE)]

    def test_with_no_thread_the_answer_goes_in_the_senders_channel(self, driver, standin):
        standin.world.roles[standin.world.bot_role]["permissions"] = str(INVITED - (1 << 35))
        driver.say("coordinator", "Go")
        assert driver.threads("coordinator") == []
        assert sorted(texts(driver)) == ["Asked.", "Heard: scout here", "scout here"]
        assert driver.history("scout") == EXCHANGE

    def test_so_it_does_when_the_thread_is_deleted_meanwhile(self, driver, standin):
        gate = driver.cast["scout"] = Gate()
        driver.post("coordinator", "Go")
        until(lambda: "Asked." in texts(driver))
        with standin as world:
            world.delete(world.find("→ Scout", THREAD))
        gate.open()
        driver.settle()
        assert driver.history("coordinator")[-2:] == [
            ("Scout", "Late."),
            ("Coordinator", "Heard: Late."),
        ]

    def test_an_exchange_is_finished_after_a_restart(self, driver, standin):
        fault = standin.fail("PATCH /channels/", "hang", times=math.inf)
        driver.post("coordinator", "Go")
        until(lambda: fault.hits)
        driver.stop()
        standin.faults.clear()
        driver.up()
        assert driver.threads("coordinator") == [("→ Scout", True, EXCHANGE)]
        assert texts(driver) == ["Asked.", "Heard: scout here"]
