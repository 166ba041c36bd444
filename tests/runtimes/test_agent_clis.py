"""The agent CLIs, played by stand-ins. tests/live shows that the real ones obey these options."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from amp_cli.errors import RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import AGENT_CLIS, Image, Reply, Toolbox, Usage, close_idle
from amp_cli.tools import ToolSpec
from tests.runtimes.conftest import KEY, TURN

TOOLBOX = Toolbox(tools=[ToolSpec(name="agent_list", description="", parameters={})], call=dict)
WITH_TOOLS = replace(TURN, toolbox=TOOLBOX)

each_cli = pytest.mark.parametrize("name", AGENT_CLIS)


@pytest.fixture
def run(reply, stand_in):
    def run(name, **options):
        cli = stand_in(name, {"remark": "Let me see.", "text": "Monday\n[[done]]"})
        assert reply(name, **options) == Reply("Monday", done=True)
        return cli.runs[-1] | {"stdin": cli.news()}

    return run


def after(seen, flag):
    return seen["args"][seen["args"].index(flag) + 1]


def params(seen, method):
    return next(one["params"] for one in json.loads(seen["stdin"]) if one["method"] == method)


@each_cli
def test_a_confined_turn_holds_no_key_and_runs_in_an_empty_folder(run, name, workdir, monkeypatch):
    (workdir / ".env").touch()
    monkeypatch.setenv("AMP_API_KEY", KEY)
    seen = run(name, model="small", tools="read", turn=replace(TURN, instructions=KEY))
    assert "Pick a day." in seen["stdin"]
    assert "Pick a day." not in str(seen["args"])
    assert "small" in str(seen)
    assert "relay.py" in str(seen)
    assert KEY not in str(seen)
    assert list(Path(seen["cwd"]).iterdir()) == []
    close_idle()
    assert not any(Path(path).exists() for path in seen["files"])


@each_cli
def test_full_is_the_clis_own_settings_in_the_workdir(run, name, workdir):
    seen = run(name, tools="full", turn=WITH_TOOLS)
    assert workdir.samefile(seen["cwd"])
    assert not {"--restricted", "web_search=disabled", "--policy", "--pure"} & {*seen["args"]}
    assert "relay.py" in str(seen)


@each_cli
@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"text": "Mo", "error": "no credit"}, "no credit"),
        ({"exit": "no credit"}, "status 1.*no credit"),
        ({"text": "Mo", "cut": True}, "(?i)max_.*tokens|length"),
        ({"text": "<think>\nOur floor is"}, "never stopped reasoning"),
    ],
)
def test_an_error_or_a_piece_is_never_a_reply(reply, stand_in, name, step, cause):
    stand_in(name, step)
    with pytest.raises(RuntimeFailed, match=cause):
        reply(name)


@each_cli
def test_a_reply_streams_and_says_what_it_took(reply, stand_in, name):
    stand_in(name, "Hi\ud83c\udf89 \ud83c")
    shown = []
    answer = reply(name, host={"on_text": shown.append})
    assert answer.body == "Hi🎉 \ufffd"
    assert shown == ["Hi🎉", "Hi🎉 \ufffd"]
    assert structs.replace(answer.usage, cost_usd=None) == Usage(100, 40, 7)


@each_cli
def test_an_image_is_passed_and_left_out_if_the_model_refuses_it(reply, stand_in, workdir, name):
    (workdir / "a.png").write_bytes(b"picture")
    image = Image(1, "a.png", "image/png", workdir / "a.png")
    turn = replace(TURN, messages=[Message(1, "bob", False, "See")], images=[image])
    cli = stand_in(name, {"text": "", "error": "400 Could not process image"}, "Blind")
    assert reply(name, turn=turn).body == "Blind"
    sent = cli.news()
    assert sent.count(image.base64()) == sent.count("could not be shown") == 1


def test_claude_has_no_tools_or_attachments_and_keeps_its_login(run):
    folder = Path.home() / ".claude"
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps({"apiKeyHelper": "pass", "hooks": {}}))
    seen = run("claude", settings={"ANTHROPIC_API_KEY": "made-up"}, host={"secrets": ["made-up"]})
    assert after(seen, "--tools") == ""
    assert {"--restricted", "--strict-mcp-config", "--disable-slash-commands"} <= {*seen["args"]}
    assert seen["env"]["CLAUDE_CODE_DISABLE_ATTACHMENTS"] == "1"
    assert seen["env"]["ANTHROPIC_API_KEY"] == "made-up"
    settings = json.loads(seen["files"][after(seen, "--settings")])
    assert settings["apiKeyHelper"] == "pass"
    assert "hooks" not in settings


def test_codex_gets_our_server_and_none_of_the_users(run):
    folder = Path.home() / ".codex"
    folder.mkdir()
    (folder / "config.toml").write_text('[mcp_servers."my.db"]\ncommand = "db"')
    seen = run("codex", turn=WITH_TOOLS)
    assert "features.shell_tool=false" in seen["args"]
    servers = params(seen, "thread/start")["config"]["mcp_servers"]
    assert {name: one["enabled"] for name, one in servers.items()} == {"my.db": False, "amp": True}


def test_codex_is_not_given_quoted_text_where_it_would_load_a_skill(run):
    seen = run("codex", turn=replace(TURN, prompt="echo $deploy", notes=["$deploy"]))
    assert "$deploy" not in str(params(seen, "turn/start"))
    assert "echo $deploy" in str(params(seen, "thread/inject_items"))


def test_gemini_is_denied_all_but_our_tools(run):
    seen = run("gemini", turn=WITH_TOOLS)
    rules = tomllib.loads(seen["files"][after(seen, "--policy")])["rule"]
    assert [tuple(rule.values()) for rule in rules] == [
        ("*", "deny", 900),
        ("mcp_amp_agent_list", "allow", 910),
    ]


@pytest.mark.parametrize(("server", "answer"), [("amp", "allow_once"), ("db", "reject_once")])
def test_gemini_is_given_permission_only_for_our_tools(reply, stand_in, server, answer):
    request = {
        "options": [{"kind": kind, "optionId": kind} for kind in ("allow_once", "reject_once")],
        "toolCall": {"_meta": {"gemini-cli": {"mcp": {"server_name": server}}}},
    }
    stand_in("gemini", {"ask": request})
    assert reply("gemini", tools="full", turn=WITH_TOOLS).body == answer


def test_gemini_keeps_the_login_that_its_user_chose(run):
    (Path.home() / ".gemini").mkdir()
    (Path.home() / ".gemini/settings.json").write_text('{"selectedType": "oauth-personal"}')
    seen = run("gemini", tools="full", settings={"GOOGLE_GENAI_USE_VERTEXAI": "true"})
    assert "authenticate" not in seen["stdin"]  # it would erase that login
    assert "--record-responses" not in seen["args"]


def test_opencode_is_denied_all_but_our_tools_and_keeps_its_provider(run, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"provider": {"mine": {}}}')
    seen = run("opencode", turn=WITH_TOOLS)
    config = json.loads(seen["env"]["OPENCODE_CONFIG_CONTENT"])
    permission = config["agent"][config["default_agent"]]["permission"]
    assert list(permission.items()) == [("*", "deny"), ("amp_agent_list", "allow")]
    assert config["provider"] == {"mine": {}}
    assert len(seen["env"]["OPENCODE_SERVER_PASSWORD"]) >= 32
