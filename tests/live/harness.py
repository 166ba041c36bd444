"""Runs the real agent CLIs safely: no inherited variables, made-up keys, no network but loopback.

A test module anywhere may use it:

    from tests.live.harness import live  # noqa: F401

    def test_something(live):
        options = live.use("claude")  # ["--runtime", "claude", "--model", ...]
        live.model.script("Hello.")
"""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from amp_cli.runtimes import close_idle
from tests.live.mock_model import MockModel

CLIS = ("claude", "codex", "gemini", "opencode")
RUNTIMES = (*CLIS, "openai")
PROVIDER_KEY = "made-up-provider-key"
MODELS = {
    "claude": "claude-sonnet-4-5",
    "codex": "mock",
    "gemini": "gemini-2.5-flash",  # naming one spares a request to Gemini's model router
    "opencode": "mock/mock",
    "openai": "mock",
}

_CODEX_CONFIG = """\
model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
"""


class Live:
    """A home folder and an environment in which every runtime talks to `model`."""

    def __init__(self, model, home):
        self.model = model
        self.home = home

    def set_up(self, path):
        """Write each CLI's settings, and return the whole environment, with `path` as PATH."""
        url = self.model.url
        self.write(".codex/config.toml", _CODEX_CONFIG.format(url=url))
        auth = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        self.write(".gemini/settings.json", auth)
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": PROVIDER_KEY},
            "models": {"mock": {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        }
        self.write(".config/opencode/opencode.json", {"provider": {"mock": provider}})
        return {
            "PATH": path,
            "HOME": str(self.home),
            "AMP_HOME": str(self.home / "amp"),
            "LANG": "C.UTF-8",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": PROVIDER_KEY,
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": PROVIDER_KEY,
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": PROVIDER_KEY,
        }

    def use(self, runtime):
        """Return amp's options for this runtime, or skip the test if it is not installed."""
        if runtime in CLIS and not shutil.which(runtime):
            pytest.skip(f"{runtime} is not on PATH")
        return ["--runtime", runtime, "--model", MODELS[runtime]]

    def write(self, name, content):
        """Write a file in the home folder: text, or anything else as JSON."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def live(tmp_path, monkeypatch):
    """Replace this process's whole environment, so that children inherit nothing real."""
    if not os.environ.get("AMP_TEST_LIVE"):
        pytest.skip("opt-in: run with tests/live/run")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Live tests need a network with only loopback. Run them with tests/live/run.")

    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name in list(os.environ):
        if not name.startswith(("AMP_TEST_", "PYTEST_")):
            monkeypatch.delenv(name)
    with MockModel() as model:
        harness = Live(model, tmp_path / "home")
        for name, value in harness.set_up(path).items():
            monkeypatch.setenv(name, value)
        yield harness
        close_idle()
