"""The server's layout and privacy, through failures, restarts and changes made by hand."""

import math
from unittest.mock import ANY

import pytest

from amp_cli.team.model import Tier
from tests.discord_surface.world import CATEGORY, INVITED, VIEW, closed_to
from tests.team.driver import until

CREATE = "POST /guilds/.*/channels"


def many(team, names, **more):
    for name in names:
        team.call("agent_create", {"name": name, "display_name": name, "prompt": "Help.", **more})
    return names


def arrange(driver, **categories):
    wanted = [{"category": c.replace("_", "-"), "channels": n} for c, n in categories.items()]
    driver.team.call("channel_arrange", {"categories": wanted})


def viewers(standin):
    """Return each different audience among the server's channels and categories."""
    with standin as world:
        return {frozenset(world.viewers(channel)) for channel in world.channels.values()}


def writes(standin):
    return [line for line in standin.requests if not line.startswith("GET")]


def test_what_is_not_the_teams_is_left_alone(bot, standin):
    with standin as world:
        theirs = [world.make("Archive", CATEGORY), world.make("Agents-empty", CATEGORY)]
        theirs += [world.make("coordinator", parent=theirs[0]["id"]), world.make("scout")]
    bot.up()
    bot.agents("scout", "ada", category="Agents-field")
    with standin as world:
        theirs.append(world.make("notes", parent=world.find("Agents-field", CATEGORY)["id"]))
    before = [channel | {"position": ANY} for channel in theirs]
    bot.tool("archive", name="scout")
    arrange(bot, Agents_new=["ada", "coordinator"])
    bot.settle()
    assert theirs == before
    assert sorted(bot.categories()) == [
        ("Agents-empty", []),
        ("Agents-field", ["notes"]),
        ("Agents-new", ["ada", "coordinator"]),
        ("Archive", ["coordinator"]),
        ("Archive", ["scout"]),
    ]


def test_a_full_archive_overflows(bot, standin):
    names = many(bot.team, [f"a{n}" for n in range(52)])
    bot.up()
    assert bot.categories() == [
        ("Agents", ["coordinator", *names[:49]]),
        ("Agents (2)", names[49:]),
    ]
    for name in names:
        bot.team.call("archive", {"name": name})
    bot.settle()
    assert bot.categories() == [
        ("Agents", ["coordinator"]),
        ("Archive", names[:50]),
        ("Archive (2)", names[50:]),
    ]
    assert standin.refusals == []


def test_two_full_categories_can_swap_channels(bot, standin):
    left = many(bot.team, [f"l{n}" for n in range(50)], category="Agents-l")
    right = many(bot.team, [f"r{n}" for n in range(50)], category="Agents-r")
    bot.up()
    left[:2], right[:2] = right[:2], left[:2]
    arrange(bot, Agents_l=left, Agents_r=right)
    bot.settle()
    assert bot.categories() == [
        ("Agents-l", left),
        ("Agents-r", right),
        ("Agents", ["coordinator"]),
    ]
    assert standin.refusals == []


def test_a_category_is_kept_for_a_channel_that_the_bot_cannot_see(driver, standin):
    driver.agents("scout", category="Agents-old")
    with standin as world:
        old = world.find("Agents-old", CATEGORY)["id"]
        world.make("diary", parent=old, overwrites=closed_to(world.id, 0))
    driver.settle()
    driver.tool("archive", name="scout")
    driver.settle()
    assert dict(driver.categories())["Agents-old"] == ["diary"]


@pytest.mark.parametrize("hidden", [False, True])
def test_other_peoples_channels_count_towards_a_categorys_fifty(driver, standin, hidden):
    with standin as world:
        category, closed = world.find("Agents", CATEGORY)["id"], closed_to(world.id, 0)
        for n in range(49):
            world.make(f"theirs{n}", parent=category, overwrites=closed if hidden else ())
    driver.settle()
    driver.agents("scout")
    assert driver.categories()[1] == ("Agents (2)", ["scout"]) and standin.refusals == []


def test_in_a_full_server_an_agents_posts_wait_for_room(bot, standin):
    with standin as world:
        theirs = [world.make(f"theirs{n}") for n in range(498)]
    bot.up()
    many(bot.team, ["scout"], task="Look.")
    bot.reported("Maximum number of server channels reached (500)")
    bot.post("coordinator", "Hello")
    until(lambda: len(bot.history("coordinator")) == 2)
    with standin as world:
        world.delete(theirs[0])
    bot.settle()
    assert bot.history("scout") == [("owner", "Look."), ("scout", "scout here")]


@pytest.mark.parametrize("outcome, lands", [(429, False), (503, False), (503, True)])
@pytest.mark.parametrize("step", range(5))
def test_a_failure_at_any_step_of_an_arrangement_is_made_good(bot, standin, step, outcome, lands):
    many(bot.team, ["ada", "bo"], category="Agents-old")
    bot.up()
    fault = standin.fail("^(POST|PATCH|DELETE) ", outcome, lands=lands, skip=step)
    arrange(bot, Agents_new=["bo", "ada"])
    bot.settle()
    assert fault.hits == 1
    assert bot.categories() == [("Agents-new", ["bo", "ada"]), ("Agents", ["coordinator"])]


@pytest.mark.parametrize("skip", [0, 1], ids=["category", "channel"])
def test_what_was_made_just_before_a_stop_is_not_made_again(bot, standin, skip):
    fault = standin.fail(CREATE, "hang", lands=True, skip=skip)
    bot.start()
    until(lambda: fault.hits)
    bot.up()
    assert bot.categories() == [("Agents", ["coordinator"])]


def test_a_restart_changes_nothing_that_is_in_line(bot, standin):
    many(bot.team, ["ada", "bo"], category="Agents-x")
    bot.up()
    standin.requests.clear()
    bot.up()
    assert writes(standin) == []


@pytest.mark.parametrize("offline", [False, True])
class TestByHand:
    @pytest.fixture
    def by_hand(self, bot, standin, offline):
        bot.up()
        bot.agents("ada", "bo", "cy")
        bot.group("desk", "bo", "cy")

        def act(action):
            if offline:
                bot.stop()
            with standin as world:
                action(world)
            bot.up() if offline else bot.settle()

        return act

    @pytest.mark.parametrize("name", ["ada", "desk"])
    def test_deleting_a_channel_archives_it(self, bot, by_hand, name):
        bot.say(name, "Remember this")
        by_hand(lambda world: world.delete(world.find(name)))
        bot.up()
        assert bot.entry(name)["archived"]
        assert all(name not in names for _, names in bot.categories())
        assert bot.tool("channel_read", channel=name)["messages"][0]["text"] == "Remember this"

    def test_a_deleted_entry_channel_is_made_again(self, bot, by_hand):
        bot.say("coordinator", "Before")
        by_hand(lambda world: world.delete(world.find("coordinator")))
        bot.say("coordinator", "After")
        assert bot.history("coordinator") == [
            ("human", "After"),
            ("Coordinator", "coordinator here"),
        ]
        assert bot.categories()[0] == ("Agents", ["coordinator", "ada", "bo", "cy"])

    def test_a_deleted_category_is_made_again(self, bot, by_hand):
        before = bot.categories()
        by_hand(lambda world: world.delete(world.find("Agents", CATEGORY)))
        assert bot.categories() == before

    def test_a_channel_dragged_into_the_open_is_put_back(self, bot, standin, by_hand):
        standin.world.person("stranger")
        before = bot.categories()
        by_hand(lambda w: w.change(w.find("ada"), parent_id=None, permission_overwrites=[]))
        assert bot.categories() == before
        assert viewers(standin) == {frozenset({"owner", "amp"})}


@pytest.mark.parametrize("status, code", [(503, 0), (403, 50001), (404, 0)])
def test_a_fetch_error_is_not_a_deletion(driver, standin, monkeypatch, status, code):
    driver.agents("scout")
    driver.stop()
    with standin as world:
        scout = world.channels.pop(world.find("scout")["id"])  # a listing that leaves it out
    fault = standin.fail(f"GET /channels/{scout['id']}$", status, code=code, times=math.inf)
    driver.start()
    until(lambda: fault.hits > 2)
    with standin as world:
        world.channels[scout["id"]] = scout
    driver.settle()
    assert not driver.entry("scout")["archived"]
    assert driver.categories() == [("Agents", ["coordinator", "scout"])]


def test_channels_stay_private_as_they_move_and_as_the_people_change(driver, standin):
    standin.world.person("stranger")
    driver.agents("ada", "bo")
    driver.tool("archive", name="ada")
    arrange(driver, Agents_x=["bo"])
    driver.settle()
    assert viewers(standin) == {frozenset({"owner", "amp", "guest", "helper"})}

    driver.up(members=[driver.people[Tier.ADMIN]])
    assert viewers(standin) == {frozenset({"owner", "amp", "helper"})}
    driver.up(public=True)
    assert viewers(standin) == {frozenset({"owner", "amp", "guest", "helper", "stranger"})}
    driver.up()
    assert viewers(standin) == {frozenset({"owner", "amp"})}


def test_a_channel_is_private_from_its_first_moment(bot, standin):
    standin.world.person("stranger")
    bot.up()
    assert viewers(standin) == {frozenset({"owner", "amp"})}
    assert [line.split()[0] for line in writes(standin)] == ["POST", "POST"]


def test_an_overwrite_that_discord_drops_is_not_sent_for_ever(driver, standin):
    del standin.world.members[driver.people[Tier.MEMBER]]
    driver.agents("scout")  # returns only once the surface is at rest
    assert len(writes(standin)) < 10


def test_a_permission_lost_while_running_is_reported_and_waited_for(driver, standin):
    role = standin.world.roles[standin.world.bot_role]
    role["permissions"] = str(VIEW)
    many(driver.team, ["scout"])
    (line,) = driver.reported("Missing Permissions")
    assert f"permissions={INVITED}" in line
    role["permissions"] = str(INVITED)
    driver.settle()
    assert driver.categories() == [("Agents", ["coordinator", "scout"])]


def test_a_server_that_requires_two_factor_is_named_as_the_cause(bot, standin):
    standin.fail(CREATE, 403, code=60003, times=2)
    bot.up()
    (line,) = bot.reported("Cannot update")
    assert "two-factor" in line and "invite" not in line


def test_a_channel_that_was_refused_is_not_mistaken_for_someone_elses(driver, standin):
    standin.fail(CREATE, 403, code=50013)
    stalled = standin.fail("GET /guilds/.*/channels", "hang", skip=1)
    many(driver.team, ["scout"])
    until(lambda: stalled.hits)
    driver.stop()
    with standin as world:
        category = world.find("Agents", CATEGORY)  # a new channel copies its overwrites
        theirs = world.make("scout", 0, category["id"], category["permission_overwrites"])
    driver.up()
    assert driver.entry("scout")["channel"] != theirs["id"]


def test_channels_are_ordered_without_the_librarys_bulk_route(bot, monkeypatch):
    monkeypatch.setattr("amp_cli.team.discord.client._BULK_ROUTE", "no_longer_there")
    many(bot.team, ["ada", "bo", "cy"])
    bot.up()
    arrange(bot, Agents=["cy", "bo", "ada"])
    bot.settle()
    assert bot.categories() == [("Agents", ["cy", "bo", "ada", "coordinator"])]


def test_what_is_listed_comes_first_in_the_server_and_admins_may_change_that(bot, standin):
    with standin as world:
        lobby, _ = world.make("Lobby", CATEGORY), world.make("Voice", CATEGORY)
    many(bot.team, ["ada"], category="Agents-x")
    bot.up()
    with standin as world:
        world.make("notes", parent=world.find("Agents-x", CATEGORY)["id"], position=0)
    assert list(dict(bot.categories())) == ["Lobby", "Voice", "Agents", "Agents-x"]
    arrange(bot, Agents_x=["ada"])
    bot.settle()
    assert list(dict(bot.categories())) == ["Agents-x", "Lobby", "Voice", "Agents"]
    assert bot.categories()[0] == ("Agents-x", ["ada", "notes"])

    with standin as world:
        world.change(lobby, position=-1)
    bot.up()
    assert list(dict(bot.categories())) == ["Lobby", "Agents-x", "Voice", "Agents"]
    arrange(bot, Agents_x=["ada"])  # the same again
    bot.settle()
    assert list(dict(bot.categories())) == ["Agents-x", "Lobby", "Voice", "Agents"]


@pytest.mark.parametrize(
    "strict, order", [(False, "Agents Staff Lobby"), (True, "Staff Agents Lobby")]
)
def test_a_category_that_the_bot_may_not_move_does_not_stop_an_arrangement(
    bot, standin, strict, order
):
    with standin as world:
        world.strict_reorder = strict
        world.make("Staff", CATEGORY, overwrites=closed_to(world.id, 0))
        world.make("Lobby", CATEGORY)
    bot.up()
    arrange(bot, Agents=["coordinator"])
    bot.settle()
    assert list(dict(bot.categories())) == order.split()
