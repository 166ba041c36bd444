from tests.team.scenarios import Scenarios


class TestWithoutASurface(Scenarios):
    pass
