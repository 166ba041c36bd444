"""The tools that make, list and cancel schedules."""

from datetime import datetime, timedelta
from typing import Annotated, ClassVar

from msgspec import Meta

from amp_cli.team import rules, timing
from amp_cli.team.model import COORDINATOR, WEEKDAYS, Repeat, Schedule, TeamRefused, Tier
from amp_cli.team.toolkit import TeamCall, TeamTool
from amp_cli.tools import Result


class ScheduleCreate(TeamTool):
    """Have a prompt given to you later, in your channel. Give one of in_minutes, at (once) or time
    (daily, unless every_days or weekdays narrows it)."""

    tool: ClassVar = "schedule_create"
    tier: ClassVar = Tier.ADMIN
    subject: ClassVar = "agent"

    title: Annotated[str, Meta(min_length=1, max_length=100)]
    prompt: Annotated[str, Meta(min_length=1, max_length=8000)]
    agent: Annotated[str | None, Meta(description="Whose schedule; an agent's is its own")] = None
    in_minutes: Annotated[int, Meta(ge=1, le=timing.MAX_DAYS_AHEAD * 24 * 60)] | None = None
    at: Annotated[str | None, Meta(description="As in 2031-05-17T09:30")] = None
    time: Annotated[str | None, Meta(description="24-hour HH:MM")] = None
    every_days: Annotated[int, Meta(ge=1, le=365)] | None = None
    weekdays: Annotated[list[str] | bool | None, Meta(description="From mon to sun")] = None
    timezone: Annotated[str | None, Meta(description="As in Europe/Paris; default UTC")] = None

    @classmethod
    def refusal(cls, call: TeamCall) -> str | None:
        return "schedules do not run in groups" if call.in_group else super().refusal(call)

    def run(self, call: TeamCall) -> Result:
        store = call.store
        name = self.agent or (call.agent.name if call.agent else COORDINATOR)
        _check_own(call, rules.active(name, store.find(name), "agent").name)
        if len(store.schedules(agent=name)) >= rules.MAX_SCHEDULES_PER_AGENT:
            raise TeamRefused(
                f"'{name}' has {rules.MAX_SCHEDULES_PER_AGENT} schedules, which is the limit.",
                hint="Cancel one first.",
            )
        title, prompt = rules.not_blank("title", self.title), rules.not_blank("prompt", self.prompt)
        due, repeat = self._timing(store.clock.now())
        schedule = Schedule(0, name, title, prompt, due, repeat, call.person)
        return _schedule(store.save_schedule(schedule))

    def _timing(self, now: datetime) -> tuple[datetime, Repeat | None]:
        zone = self.timezone or "UTC"
        timing.zone(zone)
        days = list(WEEKDAYS[:5]) if self.weekdays is True else self.weekdays
        given = [name for name in ("in_minutes", "at", "time") if getattr(self, name) is not None]
        given += ["every_days"] * bool(self.every_days) + ["weekdays"] * isinstance(days, list)
        if given == ["in_minutes"] and self.in_minutes:
            return now + timedelta(minutes=self.in_minutes), None
        if given == ["at"]:
            return timing.once(self.at or "", zone, now), None
        if given not in (["time"], ["time", "every_days"], ["time", "weekdays"]):
            raise TeamRefused(
                f"A schedule needs one timing, and this has {' and '.join(given) or 'none'}.",
                hint="Give in_minutes, at, or time. Only time takes every_days or weekdays.",
            )
        chosen = timing.weekdays(days) if isinstance(days, list) else WEEKDAYS
        repeat = Repeat(timing.wall_time(self.time or ""), zone, self.every_days or 1, chosen)
        return timing.next_run(repeat, now), repeat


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
        found = call.store.schedules(id=str(self.id))
        if not found:
            raise TeamRefused(
                f"There is no schedule {rules.quoted(str(self.id))}.",
                hint="schedule_list shows the ids.",
            )
        _check_own(call, found[0].agent)
        call.store.cancel(found[0])
        return {"cancelled": str(found[0].id)}


def _check_own(call: TeamCall, agent: str) -> None:
    if call.agent and call.agent.name != agent:
        raise TeamRefused(
            f"You can change only your own schedules, not those of '{agent}'.",
            hint="Ask that agent with message_agent.",
        )


def _schedule(schedule: Schedule) -> Result:
    return {
        "id": str(schedule.id),
        "agent": schedule.agent,
        "title": schedule.title,
        "prompt": schedule.prompt,
        "repeats": str(schedule.repeat) if schedule.repeat else None,
        "next_run": schedule.due.isoformat(timespec="seconds"),
    }
