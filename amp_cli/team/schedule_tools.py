"""The tools that make, list, change and cancel schedules."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, ClassVar

from msgspec import Meta

from amp_cli.team import liveness, rules, timing
from amp_cli.team.model import WEEKDAYS, Repeat, Schedule, TeamRefused, Tier
from amp_cli.team.toolkit import TeamCall, TeamTool
from amp_cli.tools import Result

Title = Annotated[str, Meta(min_length=1, max_length=100)]
Prompt = Annotated[str, Meta(min_length=1, max_length=8000)]
_TIMING = ("in_minutes", "at", "time", "every_days", "weekdays", "timezone")


class _Timed(TeamTool, kw_only=True):
    tier: ClassVar = Tier.ADMIN

    in_minutes: Annotated[int, Meta(ge=1, le=timing.MAX_DAYS_AHEAD * 24 * 60)] | None = None
    at: Annotated[str | None, Meta(description="As in 2031-05-17T09:30")] = None
    time: Annotated[str | None, Meta(description="24-hour HH:MM")] = None
    every_days: Annotated[int, Meta(ge=1, le=365)] | None = None
    weekdays: Annotated[list[str] | bool | None, Meta(description="From mon to sun")] = None
    timezone: Annotated[str | None, Meta(description="As in Europe/Paris; default: local")] = None

    @classmethod
    def refusal(cls, call: TeamCall) -> str | None:
        return "schedules do not run in groups" if call.in_group else super().refusal(call)

    def when(self, now: datetime, was: Repeat | None = None) -> tuple[datetime, Repeat | None]:
        """Return the next run and the repeat. What is not given stays as it `was`."""
        days = list(WEEKDAYS[:5]) if self.weekdays is True else self.weekdays
        given = [name for name in _TIMING[:3] if getattr(self, name) is not None]
        if was and not given:
            given = ["time"]
        given += ["every_days"] * bool(self.every_days) + ["weekdays"] * isinstance(days, list)
        timing.zone(self.timezone or "UTC")
        if given == ["in_minutes"] and self.in_minutes:
            return now + timedelta(minutes=self.in_minutes), None
        zone = self.timezone or (was.timezone if was else timing.local_zone(now))
        if given == ["at"]:
            return timing.once(self.at or "", zone, now), None
        if given not in (["time"], ["time", "every_days"], ["time", "weekdays"]):
            raise TeamRefused(
                f"A schedule needs one timing, and this has {' and '.join(given) or 'none'}.",
                hint="Give in_minutes, at, or time. Only time takes every_days or weekdays.",
            )
        time = was.time if was and self.time is None else timing.wall_time(self.time or "")
        if was and (self.every_days, days) == (None, None):
            repeat = replace(was, time=time, timezone=zone)
        else:
            chosen = timing.weekdays(days) if isinstance(days, list) else WEEKDAYS
            repeat = Repeat(time, zone, self.every_days or 1, chosen)
        return timing.next_run(repeat, now), repeat


class ScheduleCreate(_Timed, kw_only=True):
    """Have a prompt given to you later, in your channel. Give one of in_minutes, at (once) or time
    (daily, unless every_days or weekdays narrows it)."""

    tool: ClassVar = "schedule_create"
    subject: ClassVar = "agent"

    title: Title
    prompt: Prompt
    agent: Annotated[str | None, Meta(description="Whose schedule; an agent's is its own")] = None

    def run(self, call: TeamCall) -> Result:
        store, name = call.store, call.own_agent(self.agent, "schedules").name
        if len(store.schedules(agent=name)) >= rules.MAX_SCHEDULES_PER_AGENT:
            raise TeamRefused(
                f"'{name}' has {rules.MAX_SCHEDULES_PER_AGENT} schedules, which is the limit.",
                hint="Cancel one first.",
            )
        due, repeat = self.when(store.clock.now())
        return _save(call, Schedule(0, name, self.title, self.prompt, due, repeat, call.person))


class ScheduleUpdate(_Timed, kw_only=True):
    """Change a schedule's title, prompt or timing. What you leave out stays as it is."""

    tool: ClassVar = "schedule_update"

    id: str | int
    title: Title | None = None
    prompt: Prompt | None = None

    def run(self, call: TeamCall) -> Result:
        old = _own_schedule(call, self.id)
        due, repeat = old.due, old.repeat
        if any(getattr(self, name) is not None for name in _TIMING):
            due, repeat = self.when(call.store.clock.now(), repeat)
        # Or an admin could put words into a run that has the owner's rights.
        person = call.person if call.person.tier < old.person.tier else old.person
        title, prompt = self.title or old.title, self.prompt or old.prompt
        return _save(call, Schedule(old.id, old.agent, title, prompt, due, repeat, person))


class ScheduleList(TeamTool):
    """List the team's schedules, or one agent's, soonest first."""

    tool: ClassVar = "schedule_list"
    tier: ClassVar = Tier.MEMBER
    changes: ClassVar = False

    agent: str | None = None

    def run(self, call: TeamCall) -> Result:
        with call.store.reading():
            if self.agent is not None:
                rules.known(self.agent, call.store.find(self.agent))
            found = [one for one in call.store.schedules() if self.agent in (None, one.agent)]
        return {"schedules": [_schedule(schedule) for schedule in found]}


class ScheduleCancel(TeamTool):
    """Cancel a schedule. An agent can cancel only its own."""

    tool: ClassVar = "schedule_cancel"
    tier: ClassVar = Tier.ADMIN

    id: str | int

    def run(self, call: TeamCall) -> Result:
        schedule = _own_schedule(call, self.id)
        call.store.cancel(schedule)
        return {"cancelled": str(schedule.id)}


def _own_schedule(call: TeamCall, id: str | int) -> Schedule:
    found = call.store.schedules(id=str(id))
    if not found:
        raise TeamRefused(
            f"There is no schedule {rules.quoted(str(id))}.", hint="schedule_list shows the ids."
        )
    call.own_agent(found[0].agent, "schedules")
    return found[0]


def _save(call: TeamCall, schedule: Schedule) -> Result:
    rules.not_blank("title", schedule.title)
    rules.not_blank("prompt", schedule.prompt)
    result = _schedule(call.store.save_schedule(schedule))
    if not liveness.schedulers(call.store):
        result["warning"] = (
            "Nothing is firing schedules now. It runs only if the owner has "
            "`amp team run` or `amp team discord` going by then."
        )
    return result


def _schedule(schedule: Schedule) -> Result:
    return {
        "id": str(schedule.id),
        "agent": schedule.agent,
        "title": schedule.title,
        "prompt": schedule.prompt,
        "repeats": str(schedule.repeat) if schedule.repeat else None,
        "next_run": schedule.due.isoformat(timespec="seconds"),
    }
