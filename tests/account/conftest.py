import io
import json
import sys
from types import SimpleNamespace

import httpx
import pytest

from amp_cli.cli.app import run
from amp_cli.client import http
from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker


@pytest.fixture(params=["bundled", "stock"])
def broker(request, monkeypatch):
    """A fake broker that answers for every URL, on whose clock the client sleeps."""
    with FakeBroker(stock=request.param == "stock") as fake:
        dial = http.http_client

        def dial_fake(kind, url, settings):
            dial(kind, url, settings).close()  # keep its refusals
            return httpx.Client(transport=fake.transport)

        monkeypatch.setattr(http, "http_client", dial_fake)
        monkeypatch.setattr(Clock, "now", lambda self: fake.clock.now())
        monkeypatch.setattr(Clock, "sleep", lambda self, *how: fake.clock.sleep(*how))
        yield fake


@pytest.fixture
def amp(capsys, monkeypatch):
    """Run a command in this process, and return its status and output."""

    def command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = run(arguments)
        out, err = capsys.readouterr()
        events = [json.loads(line) for line in out.splitlines()] if "--json" in arguments else []
        return SimpleNamespace(status=status, out=out, err=err, events=events)

    return command
