"""The secret check, as someone who sends a message meets it."""

from pathlib import Path

import pytest

from tests.live.mock_model import Call, MockModel
from tests.secrets.test_finding import noise


def add_to_env(text):
    with Path("a/.env").open("a") as file:
        file.write(f"\n{text}\n")


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ("PRIMARY_DB_PASSWORD={}", "Tr0ub4dor"),
        ("VAULT_SECRET_ID={}", "6a1f0c52-93be-4d07-8c11-0e5b7d2f9a34"),
        ("export DB_PASSWORD='{}'", "changeling-Moon-77"),
        ('DB="Server=db;User Id=sa;Password={};"', "Tr0ub4dor"),
        ("DSN=app:{}@tcp(db:3306)/app", "Tr0ub4dor"),
        ("WALLET_MNEMONIC={}", "copper falcon maple river winter moon"),
    ],
)
def test_a_secret_of_env_is_refused_by_name_and_line(amp, token, line, secret):
    add_to_env(line.format(secret))
    ran = amp("-C", "a", "send", f"Hello.\nTry {secret}.")
    assert ran.status == 7 and "in .env, on its line 2" in ran.err
    assert secret not in ran.err
    assert amp("-C", "a", "send", "--allow-secrets", secret).status == 0


def test_an_exported_key_of_no_known_shape_is_refused(amp, token, monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", noise(32))
    ran = amp("-C", "a", "send", noise(32))
    assert ran.status == 7 and "MISTRAL_API_KEY in the environment" in ran.err


@pytest.mark.parametrize("user", ["orchard", "app"])
def test_an_ordinary_word_is_sent_heard_and_left_in_the_path(amp, token, monkeypatch, user):
    add_to_env(f"DB_USER={user}\nDB_PASSWORD=orchard")
    assert amp("-C", "a", "send", "See orchard/views.py").status == 0
    assert amp("-C", "b", "send", "Which orchards? The orchard?").status == 0
    monkeypatch.setenv("PYTHONPATH", "/srv/orchard")
    Path("a/echo.sh").write_text('cat > heard; echo "$PYTHONPATH" >> heard; echo "[[done]]"')
    assert amp("-C", "a", "resume", "--exec", "sh echo.sh").status == 0
    heard = Path("a/heard").read_text()
    assert "Which orchards? The orchard?" in heard and "/srv/orchard" in heard


@pytest.fixture
def model(monkeypatch):
    with MockModel() as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/v1")
        monkeypatch.setenv("AMP_RUNTIME", "openai")
        monkeypatch.setenv("AMP_MODEL", "small")
        yield mock


def test_a_model_reads_neither_key_files_nor_what_git_ignores(amp, token, model):
    hidden = ["local.cfg", "credentials.json", "terraform.tfstate", ".pgpass", "id_rsa", "a.pem"]
    for name in hidden:
        Path("a", name).write_text("needle, hidden")
    Path("a/.gitignore").write_text("*.cfg")
    Path("a/notes.md").write_text("needle, shown")
    reads = [Call("read_text", {"path": name}) for name in hidden]
    model.script(*reads, Call("search_text", {"text": "needle"}), "[[done]]")
    assert amp("-C", "a", "resume", "--tools", "read").status == 0
    assert "needle, shown" in model.requests[-1].text
    assert "needle, hidden" not in model.requests[-1].text


def test_a_context_files_secrets_reach_neither_model_nor_peer(amp, token, model):
    Path("a/.env.production").write_text("DB_HOST=db7\nDB_PASSWORD=Tr0ub4dor")
    model.script("It is Tr0ub4dor.\n[[done]]")
    ran = amp("-C", "a", "resume", "--context", ".env.production")
    assert ran.status == 7 and "DB_PASSWORD in .env.production" in ran.err
    assert "db7" in model.requests[0].text and "Tr0ub4dor" not in model.requests[0].text


@pytest.mark.parametrize("command", [["send"], ["startchat", "--detach"]])
def test_a_key_file_is_not_sent_as_the_text_either(amp, token, command):
    Path("a/.pgpass").write_text("db:5432:shop:shop:sunflower\n")
    ran = amp("-C", "a", *command, "--file", ".pgpass")
    assert ran.status == 7 and "holds secrets" in ran.err
