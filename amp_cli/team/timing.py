"""When schedules run. These rules read no clock: the time is passed in."""

import os
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo

from amp_cli.team.model import WEEKDAYS, Repeat, TeamRefused
from amp_cli.team.rules import quoted

MAX_DAYS_AHEAD = 366
MAX_LATE_HOURS = 12


def zone(name: str) -> tzinfo:
    """Return the time zone with this IANA name."""
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise TeamRefused(
            f"There is no timezone {quoted(name)}.", hint="Use a name such as Europe/Paris."
        ) from error


def local_zone(now: datetime) -> str:
    """Return the IANA name of this machine's time zone, which `TZ` overrides."""
    from tzlocal import get_localzone_name

    with suppress(KeyError, ValueError, OSError):
        name = (get_localzone_name() or "UTC").replace("Etc/UTC", "UTC")
        # tzlocal passes over a TZ such as JST-9, which the machine's clock obeys.
        is_named = name in os.environ.get("TZ", name)
        if is_named or now.astimezone(zone(name)).utcoffset() == now.astimezone().utcoffset():
            return name
    raise TeamRefused(
        "This machine's time zone has no name.", hint="Give timezone, as in Europe/Paris."
    )


def once(at: str, timezone: str, now: datetime) -> datetime:
    """Return the moment that `at` names. Without an offset, it is a time in `timezone`."""
    try:
        moment = datetime.fromisoformat(at.strip())
        moment = moment.replace(tzinfo=moment.tzinfo or zone(timezone)).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise TeamRefused(
            f"at {quoted(at)} is not a date and time.", hint="Write it as 2031-05-17T09:30."
        ) from error
    if not now < moment <= now + timedelta(days=MAX_DAYS_AHEAD):
        raise TeamRefused(
            f"at {quoted(at)} is not within the next {MAX_DAYS_AHEAD} days.",
            hint=f"It is now {now.astimezone(zone(timezone)):%Y-%m-%dT%H:%M} in {timezone}.",
        )
    return moment


def wall_time(text: str) -> time:
    """Read a time of day such as 9:30."""
    try:
        return datetime.strptime(text.strip(), "%H:%M").replace(tzinfo=UTC).time()
    except ValueError as error:
        raise TeamRefused(
            f"time {quoted(text)} is not a time of day.", hint="Use 24-hour HH:MM, as in 09:30."
        ) from error


def weekdays(names: list[str]) -> tuple[str, ...]:
    """Read days of the week, whole or cut to three letters, and return them in order."""
    whole = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
    hint = f"Choose from {', '.join(WEEKDAYS)}."
    for name in names:
        if name.lower() not in WEEKDAYS + whole:
            raise TeamRefused(f"{quoted(name)} is not a day of the week.", hint=hint)
    if not names:
        raise TeamRefused("weekdays is empty.", hint=hint)
    chosen = {name.lower()[:3] for name in names}
    return tuple(day for day in WEEKDAYS if day in chosen)


def next_run(repeat: Repeat, after: datetime, last: datetime | None = None) -> datetime:
    """Return the first run later than `after`, keeping in step with the run at `last`.

    A time that the clocks skip runs that much later, and one that they repeat runs once.
    """
    local = zone(repeat.timezone)
    # A skipped time can land past midnight, and that run still counts as the day before's.
    start = (last or after).astimezone(local)
    day = (start - timedelta(hours=repeat.time.hour if last else 0)).date()
    while True:
        moment = datetime.combine(day, repeat.time, local).astimezone(UTC)
        if moment > after and WEEKDAYS[day.weekday()] in repeat.weekdays:
            return moment
        day += timedelta(days=repeat.every_days if last else 1)


def is_timely(due: datetime, repeat: Repeat | None, now: datetime) -> bool:
    """Say whether a schedule last due at `due`, or any run of it since, is still worth running."""
    oldest = now - timedelta(hours=MAX_LATE_HOURS)
    return due >= oldest or (repeat is not None and next_run(repeat, oldest, due) <= now)
