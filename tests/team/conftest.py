from datetime import UTC, datetime, timedelta

import pytest
import tzlocal

from amp_cli.clock import Clock
from amp_cli.team import runner as runner_module
from amp_cli.team.core import Team
from amp_cli.team.runner import Runner
from tests.team.driver import SPEC, Cast, Driver


class StillClock(Clock):
    def __init__(self):
        self.moment = datetime(2031, 3, 5, 12, 0, tzinfo=UTC)  # a Wednesday

    def now(self):
        return self.moment

    def advance(self, **span):
        self.moment += timedelta(**span)


@pytest.fixture
def set_zone(monkeypatch):
    """Put this process in a time zone."""

    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        tzlocal.reload_localzone()

    set_zone("UTC")
    return set_zone


@pytest.fixture
def clock():
    return StillClock()


@pytest.fixture
def cast():
    return Cast()


@pytest.fixture
def team(workdir, clock, set_zone):
    with Team.create(workdir, SPEC, clock=clock) as team:
        yield team


@pytest.fixture
def driver(team, cast, monkeypatch):
    monkeypatch.setattr(runner_module, "PATROL_SECONDS", 0.02)
    with Runner(team, load=cast.load) as runner:
        yield Driver(team, runner, cast)
