"""Several sources at once: precedence, which key may go where, settings and secrets."""

import os
from pathlib import Path

import pytest

from amp_cli.errors import ConfigError
from amp_cli.workdir.identity import read_workdir
from tests.workdir.test_identity_files import (
    ID,
    KEY,
    OTHER_ID,
    OTHER_KEY,
    SCOUT,
    TOML,
    URL,
    generated,
    read,
    with_key,
)

ELSEWHERE = "https://other.example"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def inherit(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


def test_an_empty_folder_has_no_identity(workdir):
    found = read_workdir(workdir)
    assert (found.identity(), found.profile, found.secrets) == (None, "", {})


def test_another_products_variables_are_no_identity(workdir, inherit):
    inherit(AMP_API_KEY="sgamp_user_0123456789", AMP_AGENT_ADDRESS="bot@elsewhere.example")
    assert read_workdir(workdir).identity() is None
    with pytest.raises(ConfigError, match="no API key"):
        read(workdir, {"AGENT.md": generated()}).identity()


def test_a_key_alone_is_an_error_and_not_the_built_in_broker(workdir, inherit):
    inherit(AMP_API_KEY=KEY)
    with pytest.raises(ConfigError, match="environment has no broker URL and no agent id"):
        read_workdir(workdir).identity()


def test_variables_fill_gaps(workdir, inherit):
    inherit(AMP_API_KEY=KEY, AMP_BROKER_URL=URL)
    assert read(workdir, {"AGENT.md": generated(), ".env": "AMP_API_KEY="}).identity() == SCOUT


def test_files_beat_variables(workdir, inherit):
    inherit(AMP_API_KEY=OTHER_KEY, AMP_BROKER_URL=ELSEWHERE, AMP_AGENT_ID=OTHER_ID)
    assert with_key(workdir, generated()).identity() == SCOUT


def test_flags_beat_files(workdir):
    found = with_key(workdir, generated())
    identity = found.identity(broker_url="http://localhost:9800/", agent_id=OTHER_ID)
    assert (identity.broker_url, identity.agent_id) == ("http://localhost:9800", OTHER_ID)
    assert (identity.api_key, identity.address) == (KEY, None)


def test_a_new_key_in_env_replaces_older_copies(workdir):
    older = {"AGENT.md": generated(key=KEY), ".agent-mailer/config.toml": TOML}
    found = read(workdir, {**older, ".env": f"AMP_API_KEY={OTHER_KEY}"})
    assert found.identity().api_key == OTHER_KEY
    assert set(found.secrets.values()) == {KEY, OTHER_KEY}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", f"AMP_BROKER_URL={ELSEWHERE}"),
        (".env", f"AMP_AGENT_ID={OTHER_ID}"),
        ("SOUL.md", generated().replace(URL, ELSEWHERE)),
        (".agent-mailer/config.toml", TOML.replace(ID, OTHER_ID)),
    ],
)
def test_files_that_disagree_are_both_named(workdir, name, text):
    with pytest.raises(ConfigError, match=f"in AGENT.md but .* in {name}"):
        read(workdir, {"AGENT.md": generated(key=KEY), name: text}).identity()


def test_a_saved_key_does_not_follow_a_flag_to_another_host(workdir, inherit):
    inherit(AMP_API_KEY=KEY)
    with pytest.raises(ConfigError, match=f"no key for {ELSEWHERE}"):
        with_key(workdir, generated()).identity(broker_url=ELSEWHERE)


def test_a_flag_may_choose_the_broker_that_the_variables_are_for(workdir, inherit):
    inherit(AMP_API_KEY=OTHER_KEY, AMP_BROKER_URL=ELSEWHERE, AMP_AGENT_ID=OTHER_ID)
    identity = with_key(workdir, generated()).identity(broker_url=ELSEWHERE)
    assert (identity.api_key, identity.agent_id, identity.address) == (OTHER_KEY, OTHER_ID, None)


def test_an_inherited_key_stays_with_its_inherited_broker(workdir, inherit):
    inherit(AMP_API_KEY=KEY, AMP_BROKER_URL=ELSEWHERE)
    with pytest.raises(ConfigError, match=f"no key for {URL}"):
        read(workdir, {"AGENT.md": generated()}).identity()


def test_a_saved_key_is_not_sent_to_an_inherited_broker_with_its_own(workdir, inherit):
    inherit(AMP_API_KEY=OTHER_KEY, AMP_BROKER_URL=ELSEWHERE, AMP_AGENT_ID=OTHER_ID)
    with pytest.raises(ConfigError, match="comes with another key"):
        read(workdir, {".env": f"AMP_API_KEY={KEY}"}).identity()


def test_the_parent_folder_gives_only_a_key_and_only_to_an_agent(workdir):
    team = {"../.env": f"AMP_API_KEY={KEY}\nAMP_BROKER_URL={URL}\nAMP_RUNTIME=codex"}
    assert read(workdir, {**team, "AGENT.md": "A persona."}).identity() is None
    found = read(workdir, {"AGENT.md": generated()})
    assert found.identity() == SCOUT
    assert "AMP_RUNTIME" not in found.settings


def test_the_parent_folders_key_stays_with_its_broker(workdir):
    team = {"../.env": f"AMP_API_KEY={KEY}\nAMP_BROKER_URL={ELSEWHERE}"}
    with pytest.raises(ConfigError, match=f"no key for {URL}"):
        read(workdir, {**team, "AGENT.md": generated()}).identity()


def test_settings_are_neither_expanded_nor_exported(workdir, inherit):
    inherit(AMP_RUNTIME="codex", AMP_MODEL="small")
    settings = read(workdir, {".env": "AMP_RUNTIME=claude\nAMP_PLACE=${HOME}/x"}).settings
    assert (settings["AMP_RUNTIME"], settings["AMP_MODEL"]) == ("claude", "small")
    assert settings["AMP_PLACE"] == "${HOME}/x"
    assert os.environ["AMP_RUNTIME"] == "codex" and "AMP_PLACE" not in os.environ


@pytest.mark.parametrize(
    ("line", "secrets"),
    [
        ("DB_PASSWORD=hunter2", ["hunter2"]),
        ("PGPASSWORD='correct horse'", ["correct horse"]),
        ("SECRET_KEY_BASE=abc123def456", ["abc123def456"]),
        ("SERVICE_TOKEN_2=tok-12345", ["tok-12345"]),
        ("MAILER=q7Rm2Kd9Tb4Wn6Zcq7Rm2Kd9", ["q7Rm2Kd9Tb4Wn6Zcq7Rm2Kd9"]),
        ("DATABASE_URL=postgres://app:p%40ss-w0rd@db/app", ["p%40ss-w0rd", "p@ss-w0rd"]),
        ("RPC_URL=https://rpc.example/?chain=1&api_key=k3y-k3y-k3y", ["k3y-k3y-k3y"]),
        ("ALERT_WEBHOOK=https://h.example/q7Rm2Kd9Tb4Wn6Zcq7Rm", ["q7Rm2Kd9Tb4Wn6Zcq7Rm"]),
        (f"# AMP_API_KEY={KEY}", [KEY]),
        ("PRIMARY_DB_PASSWORD=Tr0ub4dor\nREDIS_CACHE_PASSWORD=hunter2", ["Tr0ub4dor", "hunter2"]),
        (f"PROJECT_API_TOKEN=tok-12345\nVAULT_SECRET_ID={ID}", ["tok-12345", ID]),
        ("COSMOS_PRIMARY_KEY=q7Rm2Kd9Tb4Wn6Zcq7Rm2Kd9", ["q7Rm2Kd9Tb4Wn6Zcq7Rm2Kd9"]),
        ("dbPassword=changeling-Moon-77\nPW=<k9!x7Qz", ["changeling-Moon-77", "<k9!x7Qz"]),
        ("PASS=Yourkshire-Pudding-9\nPIN_SECRET=xkqjzvwp", ["Yourkshire-Pudding-9", "xkqjzvwp"]),
        ('DB="Server=db;User Id=sa;Password=Tr0ub4dor;"', ["Tr0ub4dor"]),
        ("DB='host=db user=app password=Tr0ub4dor'", ["Tr0ub4dor"]),
        ("DB=jdbc:sqlserver://db:1433;user=sa;password=Tr0ub4dor", ["Tr0ub4dor"]),
        (
            "DSN=app:Tr0ub4dor@tcp(db:3306)/app\nORA=app/hunter22@db:1521/xe",
            ["Tr0ub4dor", "hunter22"],
        ),
        ("DATABASE_URL=postgres://app:Tr0/ub@4dor@db/app", ["Tr0/ub@4dor"]),
        ("SENTRY_DSN=https://3f786850e387550fdab836ed@o1.example/2", ["3f786850e387550fdab836ed"]),
        ('CONFIG={"user": "app", "secret": "Tr0ub4dor"}', ["Tr0ub4dor"]),
        ("DB_PASSWORD=orchard", ["DB_PASSWORD=orchard"]),
        ("DB_USER=orchard\nDB_PASSWORD=orchard\nDB_NAME=my_app\nPGPASSWORD=my_app", []),
        ("IMAGE_URL=docker://alpine:3.19@sha256:9f86\nREPO=git@host.example:team/app.git", []),
        ("CDN=https://cdn.example:8443/npm/@scope/pkg\nFROM=mailto:someone1@host.example", []),
        ("A_KEY=your_api_key_here\nB_KEY=sk-...\nC_KEY=<paste it>\nD_KEY=change-this-one", []),
        ("PORT=8080\nDEBUG=true\nNODE_ENV=production\nMAX_TOKENS=1000000", []),
        ("AMP_MODEL=claude-sonnet-4-5-20250929\nOPENAI_API_KEY=ollama", []),
        (f"AMP_BROKER_URL={URL}\nAMP_AGENT_ID={ID}\nAMP_AGENT_ADDRESS=a@b.example", []),
        ("TOKEN_URL=https://id.example/token\nTOKEN_TTL=86400000\nAUTH_PROVIDER=google", []),
        ("SSH_KEY=~/.ssh/id_ed25519\nTLS_KEY=/etc/ssl/private/site\nSORT_KEY=created_at", []),
        ("DATABASE_URL=postgres://postgres:postgres@db/app\nDB_PASSWORD=changeme", []),
        ("GIT_SHA=3f786850e387550fdab836ed7e6dc881de23001b", []),
    ],
)
def test_only_real_secrets_in_env_are_secrets(workdir, line, secrets):
    found = read(workdir, {".env": line}).secrets
    assert list(found.values()) == secrets
    assert all(label.endswith(" in .env") for label in found)


def test_an_inherited_key_is_a_secret_under_any_name(workdir, inherit):
    inherit(BACKUP=KEY)
    assert read_workdir(workdir).secrets == {"BACKUP in the environment": KEY}


def test_an_inherited_discord_token_is_a_secret(workdir, inherit):
    inherit(DISCORD_BOT_TOKEN="made.up.token")
    assert list(read_workdir(workdir).secrets.values()) == ["made.up.token"]


def test_an_exported_key_is_a_secret_and_the_rest_of_the_shell_is_not(workdir, inherit):
    inherit(MISTRAL_API_KEY="q7Rm2Kd9Tb4W", TERM_SESSION="q7Rm2Kd9Tb4Wn6Zcq7Rm2Kd9", PWD="/Work/A1")
    inherit(SSH_AUTH_SOCK="/tmp/ssh-q7Rm2Kd9Tb4Wn6Zc/agent.1", GH_TOKEN="")
    assert read_workdir(workdir).secrets == {"MISTRAL_API_KEY in the environment": "q7Rm2Kd9Tb4W"}


@pytest.mark.parametrize("name", ["SOUL.md", "AGENT.md"])
@pytest.mark.parametrize(
    "line", ["- **Agent ID**: helper", "Agent ID: My Helper!", "Address: a@b.example", "API Key: x"]
)
def test_another_tools_profile_is_just_a_profile(workdir, name, line):
    found = read(workdir, {name: f"## Identity\n{line}"})
    assert found.identity() is None
    assert line in found.profile


@pytest.mark.parametrize("agent_id", ["helper", OTHER_ID])
def test_another_tools_soul_leaves_the_identity_alone(workdir, agent_id):
    assert read(workdir, {"SOUL.md": f"## Identity\n- **Agent ID**: {agent_id}"}).identity() is None
    assert with_key(workdir, generated()).identity() == SCOUT


def test_a_subfolder_names_its_workdir_and_does_not_fall_back(workdir):
    with_key(workdir, generated())
    inner = workdir / "src" / "deep"
    inner.mkdir(parents=True)
    with pytest.raises(ConfigError) as refusal:
        read_workdir(inner).identity()
    assert f"inside the workdir {workdir}," in refusal.value.message
    (inner / "AGENT.md").touch()
    assert read_workdir(inner).identity() is None


def test_the_example_files_work_once_the_key_is_filled_in(workdir):
    env = (ROOT / ".env.example").read_text()
    assert read(workdir, {".env": env}).identity() is None
    page = (ROOT / "AGENT.md.example").read_text()
    found = read(
        workdir, {"AGENT.md": page, ".env": env.replace("AMP_API_KEY=", f"AMP_API_KEY={KEY}")}
    )
    assert (found.identity().broker_url, found.identity().api_key) == (URL, KEY)
