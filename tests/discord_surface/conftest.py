import pytest

from amp_cli.team.core import Team
from amp_cli.team.discord import retrying, surface
from amp_cli.team.model import Tier
from tests.discord_surface.bot import Bot
from tests.discord_surface.standin import StandIn, point_at
from tests.discord_surface.world import TOKEN
from tests.team.driver import SPEC, Cast


@pytest.fixture
def standin(monkeypatch):
    standin = StandIn()
    point_at(standin.url, monkeypatch.setattr)
    yield standin
    standin.close()
    assert standin.bugs == []
    assert standin.world.pings == []


@pytest.fixture
def bot(standin, workdir, monkeypatch):
    """A team with a token, and a surface that is yet to be started."""
    surfaces = []

    class Watched(surface.Surface):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            surfaces.append(self)

    monkeypatch.setattr(surface, "Surface", Watched)
    monkeypatch.setattr(retrying, "FIRST_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(retrying, "MAX_RETRY_SECONDS", 0.05)
    (workdir / ".env").write_text(f"DISCORD_BOT_TOKEN={TOKEN}\n")
    with Team.create(workdir, SPEC) as team:
        bot = Bot(team, Cast(), standin, surfaces)
        yield bot
        bot.stop()
    assert not any(TOKEN in line or "hook-secret" in line for line in bot.reports)


@pytest.fixture
def driver(bot, standin):
    """The surface running, with a member named by id and an admin named by role."""
    with standin as world:
        bot.people[Tier.MEMBER] = world.person("guest")
        bot.people[Tier.ADMIN] = world.person("helper", world.role("Staff"))
    bot.up(members=[bot.people[Tier.MEMBER]], admins=["Staff"])
    return bot
