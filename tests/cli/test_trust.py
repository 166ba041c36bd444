"""A folder that someone else wrote gets nothing of the user's, and runs nothing, without a yes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import certifi
import pytest

from amp_cli.trust import Untrusted
from amp_cli.workdir.identity import read_workdir
from tests.cli.test_terminal import terminal  # noqa: F401
from tests.live.mock_model import MockModel

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs symlinks and permissions")

USERS_KEY = "q7Rm2Kd9Tb4Wn6Zc"
CHAT = ("startchat", "The goal", "--runtime", "openai", "--model", "small")
COMMIT = "git init -q && git add -f . && git -c user.name=a -c user.email=a@b.example commit -qm a"


def shell(command, cwd="."):
    subprocess.run(command, shell=True, check=True, cwd=cwd, capture_output=True)


def is_refused(ran):
    return ran.status == 2 and "amp trust" in ran.err


@pytest.fixture
def model():
    with MockModel() as mock:
        mock.respond = lambda request: "[[done]]"
        yield mock


@pytest.fixture(params=["parent", "exported"])
def clone(request, broker, monkeypatch):
    """A folder that names a broker and has no key, where the user has one."""
    clone = Path("outer/clone")
    clone.mkdir(parents=True)
    shutil.copy("a/AGENT.md", clone)
    if request.param == "parent":
        Path("outer/.env").write_text(f"AMP_API_KEY={broker.agents[0].api_key}")
    else:
        monkeypatch.setenv("AMP_API_KEY", broker.agents[0].api_key)
    return clone


@pytest.mark.parametrize("command", ["doctor", "startchat --detach Hi", f"joinchat {'a1' * 11}"])
def test_the_users_key_does_not_go_to_a_folders_broker(amp, broker, clone, command):
    exec_option = ["--exec", "true"] if command.startswith("joinchat") else []
    ran = amp("-C", clone, *command.split(), *exec_option)
    assert ran.status == 2
    assert "amp trust" in ran.out + ran.err and broker.url in ran.out + ran.err
    assert broker.requests == []


def test_a_yes_holds_until_the_address_changes_or_is_taken_back(amp, broker, clone):
    start = ("-C", clone, "startchat", "--detach", "Hi")
    assert broker.url in amp("-C", clone, "trust").out
    assert amp(*start).status == 0
    page = (clone / "AGENT.md").read_text()
    (clone / "AGENT.md").write_text(page.replace(broker.url, f"{broker.url}/other"))
    assert is_refused(amp(*start))
    (clone / "AGENT.md").write_text(page)
    amp("-C", clone, "trust", "--no")
    assert is_refused(amp(*start))


def test_a_terminal_is_asked_once(amp, terminal, broker, clone):  # noqa: F811
    start = ("-C", str(clone), "startchat", "--detach", "Hi")
    screen = terminal(*start)
    screen.expect(broker.url)
    screen.expect("Allow it?")
    screen.type("y\n")
    screen.expect("#")
    assert screen.process.wait(30) == 0
    assert amp(*start).status == 0


def test_exporting_the_address_needs_no_yes(amp, broker, clone, monkeypatch):
    monkeypatch.setenv("AMP_BROKER_URL", broker.url)
    assert amp("-C", clone, "startchat", "--detach", "Hi").status == 0


def test_a_folder_with_its_own_key_needs_no_home(amp, broker, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("AMP_HOME", str(Path("file/amp").absolute()))  # not even root can make it
    assert amp("-C", "a", "startchat", "--detach", "Hi").status == 0
    assert amp("-C", "a", "send", "Hello").status == 0


@pytest.mark.parametrize("command", ["startchat --detach Hi", "broker add-agent ann --owner ann"])
def test_a_home_that_cannot_be_written_names_the_way_out(amp, monkeypatch, command):
    Path("file").touch()
    monkeypatch.delenv("AMP_HOME")
    monkeypatch.setenv("HOME", str(Path("file").absolute()))
    assert "AMP_HOME" in amp(*command.split()).err


def test_the_users_provider_key_does_not_go_to_a_folders_endpoint(amp, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", USERS_KEY)
    Path(".env").write_text(f"OPENAI_BASE_URL={model.url}/v1\nOPENAI_API_KEY=your_api_key_here")
    ran = amp(*CHAT)
    assert is_refused(ran) and model.url in ran.err and ran.out == ""
    assert model.requests == []
    amp("trust")
    assert amp(*CHAT).status == 0
    assert USERS_KEY in str(model.requests[0].headers)


@pytest.mark.parametrize("key", ["ollama", "", "folders-own-k3y"])
def test_a_folders_endpoint_gets_the_folders_key(amp, model, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", USERS_KEY)
    Path(".env").write_text(f"OPENAI_BASE_URL={model.url}/v1\nOPENAI_API_KEY={key}")
    ran = amp(*CHAT)
    assert ran.status == 0 and model.url in ran.err
    assert USERS_KEY not in str(model.requests[0])


@pytest.mark.parametrize(
    "placeholder",
    ["your_api_key_here", "sk-...", "<key>", "", "changeme", "sk-ant-xxxx", "TODO", "sk-your-key"],
)
@pytest.mark.parametrize("runtime", ["openai", "claude"])
def test_a_placeholder_does_not_replace_an_exported_key(workdir, monkeypatch, runtime, placeholder):
    name = "OPENAI_API_KEY" if runtime == "openai" else "ANTHROPIC_API_KEY"
    monkeypatch.setenv(name, USERS_KEY)
    Path(".env").write_text(f"{name}={placeholder}")
    assert read_workdir(workdir).settings.for_runtime(runtime, "none")[name] == USERS_KEY


@pytest.mark.parametrize(
    ("runtime", "name", "value"),
    [
        ("claude", "ANTHROPIC_BASE_URL", "https://gateway.example"),
        ("claude", "ANTHROPIC_API_KEY", USERS_KEY),
        ("codex", "OPENAI_BASE_URL", "https://gateway.example"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "https://gateway.example"),
        ("opencode", "OPENAI_API_KEY", USERS_KEY),
    ],
)
def test_an_agent_cli_gets_a_folders_provider_lines_after_a_yes(amp, workdir, runtime, name, value):
    def given():
        return read_workdir(workdir).settings.for_runtime(runtime, "none").get(name)

    Path(".env").write_text(f"{name}={value}")
    with pytest.raises(Untrusted, match=name) as refusal:
        given()
    assert USERS_KEY not in str(refusal.value)
    amp("trust", "--no")
    assert given() is None
    amp("trust")
    assert given() == value
    Path(".env").write_text(f"{name}={value}2")
    with pytest.raises(Untrusted):
        given()


def test_a_folders_ca_vouches_only_for_its_own_key(amp, workdir, monkeypatch):
    def ca(key):
        return read_workdir(workdir).link_settings("https://b.example", key).get("SSL_CERT_FILE")

    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    own, other = "amk_" + "1f" * 32, "amk_" + "2e" * 32
    shutil.copy(certifi.where(), "ca.pem")
    Path(".env").write_text(f"SSL_CERT_FILE=ca.pem\nAMP_API_KEY={own}")
    assert ca(own) == str(workdir / "ca.pem")
    with pytest.raises(Untrusted):
        ca(other)
    amp("trust")
    assert ca(other) == ca(own)
    Path("ca.pem").write_text("Another")
    with pytest.raises(Untrusted):
        ca(other)


@pytest.mark.parametrize("link", ["AGENT.md", "SOUL.md", ".env", "notes.md"])
def test_a_file_behind_a_link_does_not_reach_the_model(amp, model, monkeypatch, link):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    (Path.home() / ".pgpass").write_text("db:5432:app:app:orchard")
    Path(link).symlink_to(Path.home() / ".pgpass")
    ran = amp(*CHAT, *(["--context", link] if link == "notes.md" else []))
    assert is_refused(ran) and ".pgpass" in ran.err
    assert model.requests == []


@pytest.fixture
def theirs(amp, broker):
    """A workdir whose saved chat runs a command, and writes a result outside it."""
    marks = f"{Path(sys.executable).as_posix()} -c \"open('ran', 'w'); print('[[done]]')\""
    options = ["--exec", marks, "--result", "../x"]
    token = amp("-C", "a", "startchat", "--detach", "Hi", *options).out.strip("#\n")
    assert amp("-C", "b", "joinchat", "--detach", token).status == 0
    return Path("a")


@pytest.mark.parametrize("sealed", [True, False])
@pytest.mark.parametrize(
    "arrive",
    [
        "cp -r a c && cp a/.amp/.gitignore c/.amp",  # however busy the machine is
        "cp -a a c",
        "mkdir c && tar cf - -C a . | tar xpf - -C c",
        f"(cd a && {COMMIT}) && git clone -q a c",
        f"(cd a && {COMMIT}) && umask 077 && git clone -q a c",
    ],
)
def test_a_planted_state_runs_nothing_and_writes_nothing(amp, broker, theirs, arrive, sealed):
    if not sealed:
        (theirs / ".amp/origin").unlink()
    shell(arrive)
    asked = len(broker.requests)
    for command in ("resume", "wait --timeout 0", "send Hi", "close"):
        assert is_refused(amp("-C", "c", *command.split())), command
    assert len(broker.requests) == asked
    assert not Path("c/ran").exists() and not Path("x").exists()
    assert "../x" in json.loads(amp("-C", "c", "trust", "--json").out)["request"]
    assert amp("-C", "c", "resume").status in (0, 4)
    assert Path("c/ran").exists()


def test_a_planted_team_runs_nothing(amp):
    Path("a").mkdir()
    assert amp("-C", "a", "team", "init", "--exec", "touch ran").status == 0
    shell("cp -r a c")
    ran = amp("-C", "c", "team", "say", "coordinator", "Hi")
    assert is_refused(ran) and "touch ran" in ran.err
    assert not Path("c/ran").exists()


def test_a_pull_cannot_replace_our_own_state(amp, theirs):
    shell(f"mkdir up && cp a/AGENT.md a/.env up && (cd up && {COMMIT}) && git clone -q up c")
    assert amp("-C", "c", "startchat", "--detach", "Ours").status == 0
    shell(f"mkdir .amp && cp ../a/.amp/chats.db .amp && {COMMIT}", cwd="up")
    shell("git pull -q", cwd="c")
    assert is_refused(amp("-C", "c", "resume"))


@pytest.mark.parametrize("link", [".amp", ".amp/.gitignore", ".amp/chats.db", ".amp/locks"])
def test_nothing_is_written_through_a_planted_link(amp, workdir, link):
    outside = workdir.parent / "outside"
    outside.mkdir()
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to(outside / "file" if "." in link[1:] else outside)
    assert is_refused(amp("startchat", "--detach", "Hi"))
    assert list(outside.iterdir()) == []


def test_our_own_state_survives_a_rename(amp, theirs):
    theirs.rename("c")
    assert amp("-C", "c", "send", "Hello").status == 0


def test_an_ignore_file_that_a_full_disk_left_empty_is_mended(amp, theirs):
    (theirs / ".amp/.gitignore").write_text("")
    amp("-C", "a", "chats")
    assert (theirs / ".amp/.gitignore").read_text() == "*\n"


def test_a_subfolder_names_its_workdir(amp, broker):
    Path("a/src").mkdir()
    for _ in range(2):  # the first try must leave nothing that changes the answer
        ran = amp("-C", "a/src", "startchat", "--detach", "Hi")
        assert ran.status == 2 and str(Path("a").absolute()) in ran.err


def test_another_tools_soul_is_just_a_profile(amp):
    Path("SOUL.md").write_text("## Identity\n- **Agent ID**: helper")
    assert amp("startchat", "--detach", "Hi").status == 0
