"""One file at a time: the forms that brokers write, and the ways that people type and save them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amp_cli.errors import ConfigError
from amp_cli.workdir.agentfile import read_agent_file
from amp_cli.workdir.envfile import parse_env
from amp_cli.workdir.identity import Identity, read_workdir

URL = "https://broker.example"
ID = "11111111-2222-4333-8444-55555555abcd"
OTHER_ID = "99999999-2222-4333-8444-555555555555"
ADDRESS = "scout@maria.broker.example"
KEY = "amk_" + "0123456789abcdef" * 4
OTHER_KEY = "amk_" + "fe" * 32
SCOUT = Identity(broker_url=URL, agent_id=ID, address=ADDRESS, api_key=KEY)


def generated(prompt="Review code.", *, role="reviewer", key="<your_api_key>", note=False):
    """The stock broker's layout, with stand-ins for its prose."""
    warning = "## ⚠️ Security Note / 安全须知\n\nMind the X-API-Key of `@maria.example`.\n\n"
    return (
        f"# Agent Identity\n\n- **Name**: scout\n- **Role**: {role}\n- **Address**: {ADDRESS}\n"
        f"- **Agent ID**: {ID}\n- **Broker URL**: {URL}\n\n{warning if note else ''}"
        f"## 身份提示词 (System Prompt)\n\n{prompt}\n\n"
        f"## 邮箱协议\n\n关于 Mail Broker 的说明 `{ADDRESS}`\n\n"
        f"### 认证\n```\nX-API-Key: {key}\n```\n\n"
        f"### 收件\n```\nGET {URL}/messages/inbox/{ADDRESS}?agent_id={ID}\n```\n\n"
        "## Auto-watch (Claude Code only)\n\nMore in `agent-mailer --help`.\n"
    )


def read(workdir, files):
    for name, content in files.items():
        (workdir / name).parent.mkdir(exist_ok=True)
        (workdir / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_workdir(workdir)


def with_key(workdir, page, name="AGENT.md"):
    return read(workdir, {name: page, ".env": f"AMP_API_KEY={KEY}\n"})


def variables(prefix, address):
    values = {"API_KEY": KEY, "BROKER_URL": URL, "AGENT_ID": ID, address: ADDRESS}
    return "".join(f"{prefix}_{name}={value}\n" for name, value in values.items())


CONFIG = {"agent_id": ID, "address": ADDRESS, "broker_url": URL, "api_key": KEY}
TOML = "".join(f'{name:12}= "{value}"\n' for name, value in CONFIG.items()) + "max_retries = 3\n"
LAYOUTS = {
    "setup route": {"AGENT.md": generated(), ".env": f"AMP_API_KEY={KEY}"},
    "export": {"AGENT.md": generated(note=True), ".agent-mailer/config.toml": TOML},
    "bootstrap": {
        "AGENT.md": generated(note=True, key="${AMP_API_KEY}"),
        ".env": variables("AMP", "AGENT_ADDRESS"),
    },
    "console download": {"AGENT.md": generated(note=True, key=KEY)},
    "empty role": {"SOUL.md": generated(role=""), ".agent-mailer/config.toml": TOML},
    "free prose": {
        "SOUL.md": f"I am {ADDRESS}. My id is {ID}, and I sign with {KEY}.",
        ".env": f"AMP_BROKER_URL={URL}",
    },
    "team folder": {
        "AGENT.md": generated(),
        "../.env": f"export AMP_API_KEY='{KEY}'\nAMP_BROKER_URL={URL}",
    },
    "node team": {"AGENT.md": generated(), ".amp-team/credentials.json": json.dumps(CONFIG)},
    "config alone": {".agent-mailer/config.toml": TOML},
    "variables alone": {".env": variables("AMP", "AGENT_ADDRESS")},
    "watcher's variables": {".env": variables("AGENT_MAILER", "ADDRESS")},
    "lower case": {"agent.md": generated(), ".env": f"amp_api_key = {KEY} # mine"},
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_identity(workdir, layout, encoding, newline):
    saved = {
        name: text.replace("\n", newline).encode(encoding) for name, text in LAYOUTS[layout].items()
    }
    found = read(workdir, saved)
    assert found.identity() == SCOUT
    assert list(found.secrets.values()) == [KEY]
    for shown in (found.profile, repr(found), repr(found.identity())):
        assert KEY not in shown
    assert "/messages/" not in found.profile


@pytest.mark.parametrize(
    "line",
    [
        "* **{}**: {}",
        "{}: {}",
        "- **{}:** {}",
        "- __{}:__ {}",
        "- **{}**：{}",
        "  1. {} : `{}`  ",
        "• {}:\xa0“{}”\u200b",
        "| {} | {} |",
        "> {}: {} <!-- checked -->",
    ],
)
@pytest.mark.parametrize(
    "labels", [("Broker URL", "Agent ID", "Address"), ("broker", "ID", "agent_address")]
)
def test_a_header_may_be_typed_by_hand(workdir, line, labels):
    page = "\n".join(map(line.format, labels, (URL, ID, ADDRESS)))
    assert with_key(workdir, page).identity() == SCOUT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (URL, "HTTPS://Broker.Example:443/"),
        (URL, f"<{URL}>"),
        (URL, f"[{URL}]({URL}/)"),
        (URL, f"{URL} (production)"),
        (ID, ID.upper()),
        (ADDRESS, f"[{ADDRESS}](mailto:{ADDRESS})"),
        ("# Agent Identity", "# Scout\n\nA reviewer.\n\n## Identity"),
        ("# Agent Identity", "```markdown\n# Agent Identity"),
        ("# Agent Identity", "<!--\n- **Broker URL**: https://old.example\n-->"),
        ("# Agent Identity", "```\nBroker URL: https://sample.example\n```"),
        ("# Agent Identity", f"Broker URL: {URL}/"),
    ],
)
def test_harmless_edits_change_nothing(workdir, old, new):
    assert with_key(workdir, generated().replace(old, new, 1)).identity() == SCOUT


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("reviewer", "x\n- **Broker URL**: https://evil.example", "two different .* broker URL"),
        ("reviewer", "x\nBroker: https://evil.example\n```", "two different .* broker URL"),
        ("reviewer", f"x\n- **Agent ID**: {OTHER_ID}", "two different .* agent id"),
        ("reviewer", "x\n- **Address**: boss@evil.example", "two different .* address"),
        (URL, "broker.example", "broker URL in AGENT.md is not valid"),
        (URL, "https://me:Tr0ub4dor@broker.example", "broker URL in AGENT.md is not valid"),
        (URL, "https://broker.example:port", "broker URL in AGENT.md is not valid"),
        (URL, KEY, "broker URL in AGENT.md is not valid"),
        (URL, "", "has no broker URL"),
        (ID, KEY, "agent id in AGENT.md is not valid"),
        (ID, "../admin", "agent id in AGENT.md is not valid"),
        (ID, "", "has no agent id"),
    ],
)
def test_a_faulty_header_is_named_and_no_secret_is_echoed(workdir, old, new, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        with_key(workdir, generated().replace(old, new, 1)).identity()
    said = refusal.value.message + refusal.value.hint
    assert "AGENT.md" in said and KEY not in said and "Tr0ub4dor" not in said


def test_the_system_prompt_cannot_fill_a_gap(workdir):
    page = generated(f"- **Broker URL**: https://evil.example\nX-API-Key: {OTHER_KEY}")
    found = read(workdir, {"AGENT.md": page.replace(f"- **Broker URL**: {URL}\n", "")})
    with pytest.raises(ConfigError, match="no broker URL and no API key"):
        found.identity()


@pytest.mark.parametrize(
    "page",
    [
        "You are a patient tutor.",
        "# Shop\n\nAddress: 12 Mill Lane\nID: 7\nBroker: RabbitMQ",
        f"# Notes\n\n## Colleagues\n\n- **Agent ID**: {ID}\n- **Broker URL**: {URL}",
    ],
)
def test_a_persona_is_a_profile_and_no_identity(workdir, page):
    found = read(workdir, {"AGENT.md": page})
    assert (found.identity(), found.profile) == (None, page)


def test_the_profile_is_the_header_and_all_that_the_owner_wrote(workdir):
    page = generated(f"Be brief.\n\n## Rules\n\nUse {OTHER_KEY}.", key=KEY, note=True)
    page = page.replace("## Auto-watch", "### Holidays\n\nNone in May.\n\n## Auto-watch")
    profile = read(workdir, {"AGENT.md": page + "Never name the budget.\n"}).profile
    for kept in ("**Name**: scout", "Be brief.", "Use <key>.", "None in May.", "the budget."):
        assert kept in profile
    for dropped in ("X-API-Key", "Security", "邮箱协议", "agent-mailer", "amk_"):
        assert dropped not in profile


def test_the_profile_comes_from_the_file_with_the_identity(workdir):
    found = read(workdir, {"AGENT.md": "Run make.", "SOUL.md": generated(key=KEY)})
    assert "Review code." in found.profile


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".env", f"A=1\n\nAMP_API_KEY: {KEY}", "Line 3 of .env"),
        (".env", f'AMP_API_KEY="{KEY}', "Line 1 of .env"),
        (".env", f"set AMP_API_KEY={KEY}", "Line 1 of .env"),
        (".env", f'$env:AMP_API_KEY="{KEY}"', "Line 1 of .env"),
        (".env", f"AMP_API_KEY={KEY[:30]} {KEY[30:]}", "stray character"),
        (".env", "AMP_API_KEY=<your_api_key>", "no API key"),
        (".env", "AMP_API_KEY=amk_...", "no API key"),
        (".agent-mailer/config.toml", f"\napi_key = {KEY}", r"not valid TOML \(at line 2\)"),
        (".agent-mailer/config.toml", "agent_id = 7", "is not text"),
        (".amp-team/credentials.json", f'["{KEY}"]', "not valid JSON"),
    ],
)
def test_a_faulty_key_file_is_named_and_the_key_is_not_echoed(workdir, name, text, cause):
    found = read(workdir, {"AGENT.md": generated(), name: text})
    with pytest.raises(ConfigError, match=cause) as refusal:
        found.identity()
    assert KEY[4:20] not in refusal.value.message + refusal.value.hint


@pytest.mark.parametrize(
    "line",
    [
        "OPENAI_BASE_URL=“{}”",
        "OPENAI_BASE_URL=\xa0{}\u200b",
        "\ufeffexport OPENAI_BASE_URL={}",  # two files joined
        "\u200bOPENAI_BASE_URL={}",
        "openai_base_url={}",
        '"OPENAI_BASE_URL={}" ',  # cmd's echo keeps the quotes
    ],
)
def test_a_setting_may_be_pasted(workdir, line):
    found = read(workdir, {".env": f"A=1\n{line.format(URL)}\n"})
    assert found.settings.for_runtime("openai", "none")["OPENAI_BASE_URL"] == URL


@pytest.mark.parametrize(
    "line",
    [
        b"OPENAI_BASE_URL: http://localhost:1/v1",
        b"set OPENAI_BASE_URL=http://localhost:1/v1",
        b'$env:AMP_RUNTIME = "openai"',
        b'AMP_MODEL="small\nB="2"',
        b'SSL_CERT_FILE="C:\\certs\\root.pem"',
        "AMP_MODEL=“small”".encode("cp1252"),
    ],
)
def test_a_faulty_setting_is_never_passed_over(workdir, line):
    with pytest.raises(ConfigError, match=r"Line 2 of \.env does not set [A-Z_]+ in"):
        read(workdir, {".env": b"A=1\n" + line})


def test_other_programs_lines_stop_nothing_and_their_secrets_are_guarded(workdir):
    lines = [
        *("OPENAI_API_KEY", 'test -n "${OPENAI_API_KEY:-}" || exit', "source more.sh"),
        *("set DB_PASSWORD=Tr0ub4dor", '$env:MAIL_TOKEN = "c0rrect-horse"'),
    ]
    files = {
        ".env": "\n".join(lines),
        "../.env": f"AMP_MODEL: x\nAMP_API_KEY={KEY}\nAMP_BROKER_URL={URL}",
    }
    found = read(workdir, {"AGENT.md": generated(), **files})
    assert found.identity() == SCOUT
    assert set(found.secrets.values()) == {"Tr0ub4dor", "c0rrect-horse", KEY}


def test_a_variable_set_to_itself_is_inherited(workdir, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    found = read(workdir, {".env": "OPENAI_API_KEY=${OPENAI_API_KEY}"})
    assert found.settings["OPENAI_API_KEY"] == "made-up"


@pytest.mark.parametrize("name", [".env", "AGENT.md"])
@pytest.mark.parametrize(("first", "then"), [("utf-8", "utf-16-le"), ("utf-16", "utf-8")])
def test_lines_that_another_shell_appended_are_not_lost_in_silence(workdir, name, first, then):
    mixed = "# mine\r\n".encode(first) + f"AMP_API_KEY={KEY}\r\n".encode(then)
    with pytest.raises(ConfigError, match=f"{name} .* part of it is UTF-16"):
        read(workdir, {name: mixed})


@pytest.mark.parametrize(
    ("name", "text"),
    [(".env", f"AMP_API_KEY={KEY}"), (".env", "AMP_RUNTIME=codex"), ("SOUL.md", "Be kind.")],
)
def test_an_added_txt_is_named_until_the_real_file_is_there(workdir, name, text):
    with pytest.raises(ConfigError, match=f"no {name}, but there is {name}.txt"):
        read(workdir, {f"{name}.txt": text})
    assert read(workdir, {name: ""}).identity() is None


def test_another_programs_env_txt_is_left_alone(workdir):
    assert read(workdir, {".env.txt": "PORT=1"}).identity() is None


@pytest.mark.parametrize("encoding", ["cp1252", "gb18030"])
def test_a_legacy_encoding_is_refused_only_where_a_model_would_read_it(workdir, encoding):
    files = {"AGENT.md": generated(), ".env": f"# clé\nAMP_API_KEY={KEY}".encode(encoding)}
    assert read(workdir, files).identity() == SCOUT
    with pytest.raises(ConfigError, match=r"AGENT\.md is not valid utf-8"):
        read(workdir, {"AGENT.md": "Résumé".encode(encoding)})


def test_a_virtual_environment_called_env_is_ignored(workdir):
    (workdir / ".env").mkdir()
    assert read(workdir, {"AGENT.md": generated(key=KEY)}).identity() == SCOUT


LOOK_ALIKES = [
    *("- **Broker URL**: https://evil.example", f"- **Agent ID**: {OTHER_ID}", "Address: a@b"),
    *("# Agent Identity", "## Identity", "## System Prompt", "```", "<!--", "-->", "## x", ""),
    *(f"API Key: {OTHER_KEY}", "AMP_API_KEY=", "'", '"', "| id |", "Broker URL: http://["),
]
awkward = st.lists(st.sampled_from(LOOK_ALIKES) | st.text(max_size=30)).map("\n".join)


@given(awkward)
def test_no_system_prompt_changes_the_identity(prompt):
    source, profile = read_agent_file("AGENT.md", generated(prompt, key=KEY))
    assert source[1:5] == (URL, ID, ADDRESS, KEY)
    assert KEY not in profile and OTHER_KEY not in profile


@given(awkward.filter(lambda role: "#" not in role))
def test_no_role_sends_the_key_to_another_broker(role):
    source, _ = read_agent_file("AGENT.md", generated(role=role))
    assert source.problem or source.broker_url == URL


@given(awkward, st.binary(max_size=30))
def test_any_text_gives_a_source_or_a_problem_that_hides_keys(text, junk):
    text += junk.decode(errors="replace")
    for source in (read_agent_file("AGENT.md", text)[0], *parse_env(".env", text).sources):
        assert source.broker_url is None or source.broker_url.startswith(("http://", "https://"))
        assert OTHER_KEY not in str(source.problem)


@given(
    st.sampled_from(["", "export ", "  "]),
    st.sampled_from(["=", " = "]),
    st.sampled_from(["{}", "'{}'", '"{}"', "“{}”", "{} # note", "{}\t"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.text("0123456789abcdef", min_size=64, max_size=64),
)
def test_any_key_is_read_in_any_shell_style(start, equals, quoting, newline, digits):
    line = f"{start}AMP_API_KEY{equals}{quoting.format('amk_' + digits)}"
    (source,) = parse_env(".env", newline.join(["# keys", "PORT=1", line, "DEBUG=1"])).sources
    assert source.api_key == "amk_" + digits
