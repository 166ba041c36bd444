import pytest

from tests.team.scenarios import Scenarios


class TestOnDiscord(Scenarios):
    @pytest.fixture(autouse=True)
    def discord_refuses_nothing(self, standin):
        yield
        assert standin.refusals == []
