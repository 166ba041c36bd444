import os

import pytest
from hypothesis import settings

from amp_cli.secrets import exported_secrets

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Give each test its own home and an empty current folder, with no amp settings inherited."""
    for name, value in list(os.environ.items()):
        ours = name.startswith(
            ("AMP_", "AGENT_MAILER_", "OPENAI_", "ANTHROPIC_", "DISCORD_", "XDG_", "LC_")
        )
        ours &= not name.startswith("AMP_TEST_")
        if ours or name.lower().endswith("_proxy") or any(exported_secrets({name: value})):
            monkeypatch.delenv(name)
    home, folder = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    folder.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("AMP_HOME", str(home / "amp"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.delenv("LANGUAGE", raising=False)
    monkeypatch.chdir(folder)
    return folder
