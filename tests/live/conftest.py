from tests.live.harness import live  # noqa: F401
from tests.live.hosts import host  # noqa: F401
