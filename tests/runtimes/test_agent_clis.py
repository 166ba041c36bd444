"""The agent CLIs, played by stand-ins. tests/live shows that the real ones obey these options."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from amp_cli.errors import RuntimeFailed
from amp_cli.runtimes import AGENT_CLIS, Reply, Toolbox
from amp_cli.tools import ToolSpec
from tests.runtimes.conftest import KEY, TURN

TOOLBOX = Toolbox(
    tools=[ToolSpec(name="agent_list", description="", parameters={})],
    call=dict,
    mcp_command=["C:\\My Tools\\amp", 'say "你好"'],
    env={"AMP_TEAM_TURN": "7"},
)

READ = "seen['stdin'] = sys.stdin.read()\n"
ACP = """
def ask():
    request = json.loads(input())
    seen['stdin'] = seen.get('stdin', '') + json.dumps(request)
    return request
def update(kind, **fields):
    emit({'method': 'session/update', 'params': {'update': {'sessionUpdate': kind, **fields}}})
def say(text):
    update('agent_message_chunk', content={'type': 'text', 'text': text})
def finish(**fields):
    json.dump(seen, open(sys.argv[0] + '.json', 'w'))
    emit({'id': prompt['id'], **fields})
    time.sleep(60)
import time
print('Loaded cached credentials.')
emit({'id': ask()['id'], 'result': {}})
emit({'id': ask()['id'], 'result': {'sessionId': 's'}})
prompt = ask()
"""
CODEX_SAYS = "emit({'type': 'item.completed', 'item': {'type': 'agent_message', 'text': %r}})\n"
OPENCODE_SAYS = "emit({'type': 'step_start'}, {'type': 'text', 'part': {'text': %r}})\n"
GEMINI_ENDS = "finish(result={'stopReason': 'end_turn'})"

SUCCEEDS = {
    "claude": READ + "print('An update is ready.'); emit({'result': 'Monday\\n[[done]]'})",
    "codex": READ + CODEX_SAYS % "Let me see." + CODEX_SAYS % "Monday\n[[done]]",
    "gemini": ACP
    + "say('Let me see.'); update('tool_call'); say('Mo')\n"
    + "update('agent_thought_chunk', _meta={'retry': True}); say('Mon'); say('day\\n[[done]]')\n"
    + GEMINI_ENDS,
    "opencode": READ + OPENCODE_SAYS % "Let me see." + OPENCODE_SAYS % "Monday\n[[done]]",
}
FAILS = [
    ("claude", "emit({'subtype': 'success', 'is_error': True, 'result': 'no credit'})"),
    (
        "codex",
        CODEX_SAYS % "Mo" + "emit({'type': 'turn.failed', 'error': {'message': 'no credit'}})",
    ),
    ("gemini", ACP + "say('Mo'); finish(error={'message': 'no credit'})"),
    ("gemini", ACP + "say('Mo'); finish(result={'stopReason': 'no credit'})"),
    (
        "opencode",
        OPENCODE_SAYS % "Mo"
        + "emit({'type': 'error', 'error': {'data': {'message': 'no credit'}}})",
    ),
    *((name, "print('Usage: ...'); sys.exit('no credit')") for name in AGENT_CLIS),
]


@pytest.fixture
def run(reply, stand_in):
    def run(name, **options):
        seen = stand_in(name, SUCCEEDS[name])
        assert reply(name, **options) == Reply("Monday", done=True)
        return seen()

    return run


def after(seen, flag):
    return seen["args"][seen["args"].index(flag) + 1]


def codex_config(seen):
    pairs = zip(seen["args"], seen["args"][1:], strict=False)
    return dict(value.split("=", 1) for flag, value in pairs if flag == "-c")


def toml(value):
    return tomllib.loads(f"value={value}")["value"]


@pytest.mark.parametrize("name", AGENT_CLIS)
def test_a_confined_turn_holds_no_key_and_runs_in_an_empty_folder(run, name, workdir, monkeypatch):
    (workdir / ".env").touch()
    monkeypatch.setenv("AMP_API_KEY", KEY)
    seen = run(name, model="small", tools="read", turn=replace(TURN, instructions=KEY))
    assert "Pick a day." in seen["stdin"]
    assert "Pick a day." not in str(seen["args"])
    assert after(seen, "--model") == "small"
    assert "amp_cli.runtimes.files_server" in str(seen)
    assert KEY not in str(seen)
    assert list(Path(seen["cwd"]).iterdir()) == []
    assert not any(Path(path).exists() for path in seen["files"])


@pytest.mark.parametrize("name", AGENT_CLIS)
def test_full_is_the_clis_own_settings_in_the_workdir(run, name, workdir):
    seen = run(name, tools="full", turn=replace(TURN, toolbox=TOOLBOX))
    assert workdir.samefile(seen["cwd"])
    assert not {"--restricted", "approval_policy=never", "--policy", "--agent"} & {*seen["args"]}
    assert "My Tools" in str(seen)
    assert "AMP_TEAM_TURN" in str(seen)


@pytest.mark.parametrize(("name", "source"), FAILS, ids=[name for name, _ in FAILS])
def test_an_error_is_never_a_reply(reply, stand_in, name, source):
    stand_in(name, source)
    with pytest.raises(RuntimeFailed, match="no credit"):
        reply(name)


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
    config = codex_config(run("codex", turn=replace(TURN, toolbox=TOOLBOX)))
    assert config["features.shell_tool"] == "false"
    servers = toml(config["mcp_servers"])
    assert servers["my.db"] == {"enabled": False}
    assert [servers["amp"]["command"], *servers["amp"]["args"]] == TOOLBOX.mcp_command


def test_codex_turns_off_each_skill_that_is_named(run):
    seen = run("codex", turn=replace(TURN, prompt="echo $deploy [$x](/skill)"))
    assert toml(codex_config(seen)["skills.config"]) == [{"name": "deploy", "enabled": False}]
    assert "echo $deploy [$\N{WORD JOINER}x]" in seen["stdin"]


def test_gemini_is_denied_all_but_our_tools(run):
    seen = run("gemini", turn=replace(TURN, toolbox=TOOLBOX))
    rules = tomllib.loads(seen["files"][after(seen, "--policy")])["rule"]
    assert [tuple(rule.values()) for rule in rules] == [
        ("*", "deny", 900),
        ("mcp_amp_agent_list", "allow", 910),
    ]


@pytest.mark.parametrize(("server", "answer"), [("amp", "allow_once"), ("db", "reject_once")])
def test_gemini_is_given_permission_only_for_our_tools(reply, stand_in, server, answer):
    params = {
        "options": [{"kind": kind, "optionId": kind} for kind in ("allow_once", "reject_once")],
        "toolCall": {"_meta": {"gemini-cli": {"mcp": {"server_name": server}}}},
    }
    request = {"id": 0, "method": "session/request_permission", "params": params}
    echo = "say(ask()['result']['outcome']['optionId'])"
    stand_in("gemini", f"{ACP}emit({request}); {echo}; {GEMINI_ENDS}")
    assert reply("gemini", tools="full", turn=replace(TURN, toolbox=TOOLBOX)).body == answer


def test_opencode_is_denied_all_but_our_tools_and_keeps_its_provider(run, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"provider": {"mine": {}}}')
    seen = run("opencode", turn=replace(TURN, toolbox=TOOLBOX))
    config = json.loads(seen["env"]["OPENCODE_CONFIG_CONTENT"])
    permission = config["agent"][after(seen, "--agent")]["permission"]
    assert list(permission.items()) == [("*", "deny"), ("amp_agent_list", "allow")]
    assert config["provider"] == {"mine": {}}
