import subprocess
import sys

import pytest

from amp_cli.testing import DroppedRequest, Status

LAUNCHER = f"{sys.executable} -c 'from amp_cli.cli import main'"


@pytest.fixture
def agent(broker, workdir):
    return broker.workdir(workdir, "scout")


@pytest.fixture
def doctor(amp):
    def examine(check):
        done = amp("doctor", "--json")
        assert all(event["fix"] for event in done.events if event["status"] != "ok")
        found = next(event for event in done.events if event["check"] == check)
        return done.status, f"{found['status']}: {found['detail']} {found['fix']}"

    return examine


def program(folder, name, text=""):
    (folder / name).write_text(f"#!/bin/sh\n{text}")
    (folder / name).chmod(0o755)


def test_a_sound_workdir_passes(amp, agent):
    done = amp("doctor")
    assert done.status == 0
    assert agent.address in done.out and "accepts the key in .env" in done.out
    assert agent.api_key not in done.out + done.err


def test_with_no_identity_it_checks_the_built_in_broker(doctor, workdir):
    assert doctor("broker")[1].startswith("ok: Built in")
    assert not list(workdir.iterdir())


def test_a_damaged_built_in_broker_fails(doctor, tmp_path):
    (tmp_path / "home/amp").mkdir()
    (tmp_path / "home/amp/builtin.db").write_text("not a database, whatever its name says")
    status, said = doctor("broker")
    assert status == 2 and "damaged" in said


def test_a_missing_key_fails_and_the_other_checks_still_run(doctor, agent, workdir):
    (workdir / ".env").unlink()
    status, said = doctor("identity")
    assert status == 2 and "no API key" in said
    assert doctor("files")[1].startswith("ok")


def test_a_wrong_key_is_traced_to_its_file(doctor, agent, workdir):
    (workdir / ".env").write_text("AMP_API_KEY=sk-other-product")
    status, said = doctor("key")
    assert status == 5 and "comes from .env, and does not begin with amk_" in said


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (DroppedRequest(), "Cannot reach"),
        (Status(404), "not as a broker"),
        (Status(200, "<html>"), "a web page"),
    ],
)
def test_trouble_with_the_broker_is_told_apart(doctor, agent, broker, fault, cause):
    broker.inject(fault, on="health")
    status, said = doctor("broker")
    assert status == 5 and cause in said


def test_a_stale_address_only_warns(doctor, agent, workdir):
    page = (workdir / "AGENT.md").read_text().replace(agent.address, "old@name.example")
    (workdir / "AGENT.md").write_text(page)
    assert doctor("address")[0] == 0 and agent.address in doctor("address")[1]


def test_an_exposed_key_fails_until_each_fix_is_made(doctor, agent, workdir):
    (workdir / ".env").chmod(0o644)
    assert doctor("files")[0] == 2 and "chmod 600 .env" in doctor("files")[1]
    (workdir / ".env").chmod(0o600)
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", ".env"], check=True)
    assert "git rm --cached .env" in doctor("files")[1]
    subprocess.run(["git", "rm", "-q", "--cached", ".env"], check=True)
    assert ".gitignore" in doctor("files")[1]
    (workdir / ".gitignore").write_text(".env\n")
    assert doctor("files")[0] == 0


def test_a_runtime_is_only_required_once_it_is_configured(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert doctor("runtime")[0] == 0 and doctor("runtime")[1].startswith("warn")
    monkeypatch.setenv("AMP_RUNTIME", "codex")
    assert doctor("runtime")[0] == 2
    program(tmp_path, "codex")
    assert doctor("runtime")[1].startswith("ok: codex")


def test_another_program_called_amp_is_noticed(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on PATH" in doctor("command")[1]
    program(tmp_path, "amp")
    program(tmp_path, "amp-chat", LAUNCHER)
    assert "another program" in doctor("command")[1] and "`amp-chat`" in doctor("command")[1]
    program(tmp_path, "amp", LAUNCHER)
    assert doctor("command")[1].startswith("ok")
