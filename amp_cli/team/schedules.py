"""Stored schedules: making, listing and firing them, inside the store's transactions."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from amp_cli.team import timing, work
from amp_cli.team.model import NOTICE, Person
from amp_cli.team.store import Store, decode_person, encode_person
from amp_cli.team.timing import Repeat


@dataclass(frozen=True)
class Schedule:
    """A prompt that an agent is given later, at the tier of the person it was made for."""

    id: int
    agent: str
    title: str
    prompt: str
    due: datetime
    repeat: Repeat | None
    person: Person


def add(
    store: Store,
    agent: str,
    title: str,
    prompt: str,
    due: datetime,
    repeat: Repeat | None,
    person: Person,
) -> Schedule:
    """Store a schedule."""
    id = store.insert(
        "schedules",
        agent=agent,
        title=title,
        prompt=prompt,
        due=due.timestamp(),
        repeat=msgspec.json.encode(repeat).decode(),
        person=encode_person(person),
    )
    return Schedule(id, agent, title, prompt, due, repeat, person)


def find(store: Store, where: str, *values: object) -> list[Schedule]:
    """Return the schedules that meet an SQL condition, soonest first."""
    rows = store.sql(f"SELECT * FROM schedules WHERE {where} ORDER BY due, id", *values)
    return [
        Schedule(
            id,
            agent,
            title,
            prompt,
            datetime.fromtimestamp(due, UTC),
            msgspec.json.decode(repeat, type=Repeat | None),
            decode_person(person),
        )
        for id, agent, title, prompt, due, repeat, person in rows
    ]


def due(store: Store) -> list[Schedule]:
    """Return the schedules whose time has come."""
    return find(store, "due <= ?", store.clock.now().timestamp())


def fire(store: Store) -> None:
    """Queue one turn for each schedule that is due, and move it on to its next run."""
    for schedule in due(store):
        now, agent = store.clock.now(), store.agent(schedule.agent)
        if timing.is_timely(schedule.due, schedule.repeat, now):
            chain = store.start_chain(schedule.person)
            text = f"Scheduled: {schedule.title}\n\n{schedule.prompt}"
            work.queue(store, chain, agent, "schedule", store.post(agent.id, NOTICE, text, chain))
        else:
            late = f"it is over {timing.MAX_LATE_HOURS} hours late"
            store.post(agent.id, NOTICE, f"Skipped the schedule '{schedule.title}': {late}.", None)
        if schedule.repeat:
            following = timing.next_run(schedule.repeat, now, schedule.due).timestamp()
            store.sql("UPDATE schedules SET due = ? WHERE id = ?", following, schedule.id)
        else:
            store.sql("DELETE FROM schedules WHERE id = ?", schedule.id)
