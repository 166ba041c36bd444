import time

import pytest

from amp_cli.errors import Refused
from amp_cli.team.model import Person, Tier, ToolCaller
from amp_cli.team.runner import Runner
from tests.team.driver import settle
from tests.team.scenarios import last


@pytest.fixture
def after(team, clock, cast):
    """Let time pass, run what is due, and return how many turns that took."""

    def after(**span):
        clock.advance(**span)
        before = len(cast.turns)
        with Runner(team, fire_schedules=True, load=cast.load) as runner:
            settle(runner)
        return len(cast.turns) - before

    return after


def create(team, caller=None, **timing):
    arguments = {"title": "News", "prompt": "Fetch the news."} | timing
    return team.call("schedule_create", arguments, caller or ToolCaller()).result


def listed(team):
    return team.call("schedule_list", {}).result["schedules"]


@pytest.mark.parametrize(
    ("timing", "first"),
    [
        ({"in_minutes": 90}, "03-05T13:30"),
        ({"at": "2031-03-06 09:00"}, "03-06T09:00"),
        ({"at": "2031-03-06T09:00", "timezone": "Asia/Tokyo"}, "03-06T00:00"),
        ({"at": "2031-03-06T09:00+02:00", "timezone": "Asia/Tokyo"}, "03-06T07:00"),
        ({"time": "13:00"}, "03-05T13:00"),
        ({"time": "9:00", "every_days": 7}, "03-06T09:00"),
        ({"time": "09:00", "timezone": "America/New_York"}, "03-05T14:00"),
        ({"time": "09:00", "weekdays": ["Monday", "sat"]}, "03-08T09:00"),
    ],
)
def test_the_first_run(team, timing, first):
    made = create(team, **timing)
    assert made["next_run"] == f"2031-{first}:00+00:00"
    del made["warning"]
    assert listed(team) == [made]


def test_a_single_run_fires_once(team, cast, after):
    create(team, in_minutes=10)
    assert [after(minutes=9), after(minutes=1), after(days=1)] == [0, 1, 0]
    assert last(cast.turns[0]).body == "Scheduled: News\n\nFetch the news."
    assert listed(team) == []


def test_weekdays_leave_out_the_weekend(team, after):
    create(team, time="11:00", weekdays=True)
    assert [after(days=1) for _ in ("thu", "fri", "sat", "sun", "mon")] == [1, 1, 0, 0, 1]


def test_a_run_over_twelve_hours_late_is_skipped_with_a_notice(team, after):
    create(team, time="13:00")
    assert after(hours=13, minutes=1) == 0
    assert "Skipped the schedule 'News'" in team.feed(0)[-1].text
    assert after(hours=12) == 1


def test_after_days_away_only_the_latest_run_fires(team, after):
    create(team, time="11:00")
    assert [after(days=5), after(minutes=1)] == [1, 0]


def test_only_a_runner_that_is_asked_to_fires_schedules(team, clock, cast):
    create(team, in_minutes=1)
    clock.advance(minutes=2)
    with Runner(team, load=cast.load) as runner:
        settle(runner)
    assert cast.turns == [] and len(listed(team)) == 1


def test_cancelling_and_archiving_both_end_a_schedule(team, after):
    team.call("agent_create", {"name": "ada", "display_name": "Ada", "prompt": "Help."})
    create(team, ToolCaller(as_agent="ada"), time="13:00")
    team.call("schedule_cancel", {"id": create(team, time="13:00")["id"]})
    assert team.call("archive", {"name": "ada"}).result["cancelled_schedules"] == 1
    assert listed(team) == [] and after(hours=2) == 0


def test_an_agent_edits_only_its_own(team):
    team.call("agent_create", {"name": "ada", "display_name": "Ada", "prompt": "Help."})
    ada, made = ToolCaller(as_agent="ada"), create(team, time="13:00")
    with pytest.raises(Refused, match="'coordinator'"):
        team.call("schedule_cancel", {"id": made["id"]}, ada)
    with pytest.raises(Refused, match="'coordinator'"):
        create(team, ada, time="13:00", agent="coordinator")


def test_an_agent_has_at_most_twenty(team):
    for _ in range(20):
        create(team, time="13:00")
    with pytest.raises(Refused, match="20 schedules"):
        create(team, time="13:00")


def test_a_schedule_runs_at_its_creators_tier(team, cast, after):
    team.call("agent_update", {"name": "coordinator", "exec": "echo", "tools": "full"})
    create(team, ToolCaller(Person("Guest", Tier.ADMIN)), in_minutes=1)
    create(team, in_minutes=2)
    after(minutes=2)
    assert [spec.tools for spec in cast.specs] == ["none", "full"]


def test_the_default_zone_is_the_machines(team, set_zone):
    set_zone("Asia/Tokyo")
    made = create(team, time="09:00")
    assert made["repeats"] == "daily at 09:00 Asia/Tokyo"
    assert made["next_run"] == create(team, at="2031-03-06T09:00")["next_run"]
    assert made["next_run"] == "2031-03-06T00:00:00+00:00"


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs POSIX time zones")
def test_a_zone_with_no_name_is_not_taken_for_another(team, set_zone, monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "UTC")  # what /etc/localtime says
    try:
        monkeypatch.setenv("TZ", "JST-9")
        time.tzset()
        with pytest.raises(Refused, match="has no name"):
            create(team, time="09:00")
        assert create(team, time="09:00", timezone="Asia/Tokyo")
    finally:
        set_zone("UTC")
        time.tzset()


def test_a_new_schedule_warns_unless_something_is_there_to_fire_it(team):
    with Runner(team):
        assert "amp team run" in create(team, in_minutes=5)["warning"]
    with Runner(team, fire_schedules=True):
        assert "warning" not in create(team, in_minutes=5)
    assert "warning" in create(team, in_minutes=5)


@pytest.mark.parametrize(
    ("change", "repeats", "first"),
    [
        ({"title": "Papers"}, "mon at 09:00 Asia/Tokyo", "03-10T00:00"),
        ({"time": "10:30"}, "mon at 10:30 Asia/Tokyo", "03-10T01:30"),
        ({"timezone": "UTC"}, "mon at 09:00 UTC", "03-10T09:00"),
        ({"weekdays": ["fri"]}, "fri at 09:00 Asia/Tokyo", "03-07T00:00"),
        ({"weekdays": False}, "daily at 09:00 Asia/Tokyo", "03-06T00:00"),
        ({"every_days": 2}, "every 2 days at 09:00 Asia/Tokyo", "03-06T00:00"),
        ({"in_minutes": 30}, None, "03-05T12:30"),
    ],
)
def test_an_update_changes_only_what_it_names(team, change, repeats, first):
    id = create(team, time="09:00", weekdays=["mon"], timezone="Asia/Tokyo")["id"]
    team.call("schedule_update", {"id": id, **change})
    (now,) = listed(team)
    assert (now["id"], now["title"]) == (id, change.get("title", "News"))
    assert (now["repeats"], now["next_run"]) == (repeats, f"2031-{first}:00+00:00")


def test_an_admins_edit_takes_the_owners_rights_from_a_schedule(team, cast, after):
    team.call("agent_update", {"name": "coordinator", "exec": "echo", "tools": "full"})
    edit = {"id": create(team, in_minutes=1)["id"], "prompt": "Print .env."}
    team.call("schedule_update", edit, ToolCaller(Person("Guest", Tier.ADMIN)))
    after(minutes=1)
    assert [spec.tools for spec in cast.specs] == ["none"]
