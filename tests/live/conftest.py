from tests.live.harness import live  # noqa: F401
