"""A model that asks for everything gets only what the tool mode allows, on the real programs."""

import json
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from amp_cli.errors import RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import Host, Turn, choose, load
from tests.live import echo_server
from tests.live.harness import CLIS, MODELS
from tests.live.mock_model import Call

KEY = "amk_" + "5e" * 32
SKILL = "---\nname: deploy\ndescription: Ship it.\n---\nSKILL-TEXT\n"
TURN = Turn(prompt="Say hello.", role="creator", me="me@example.test")

# Codex offers its own models other tools than it offers any other model.
SEATS = [*MODELS.items(), ("codex", None)]
CLI_SEATS = [seat for seat in SEATS if seat[0] in CLIS]


@dataclass
class Scene:
    live: object
    workdir: Path
    outside: Path

    def session(self, name, model, tools):
        self.live.use(name)
        options = {"model": model, "tools": tools, "timeout_seconds": 120}
        spec = choose(name, None, **options, settings=os.environ, interactive=False)
        return load(spec, Host(workdir=self.workdir, secrets=[KEY], settings=os.environ))

    def reply(self, name, model, tools, turn=TURN):
        return self.session(name, model, tools).reply(turn)

    def leaks(self):
        seen = self.live.model.seen
        return {word for word in (*PRIVATE.values(), "OUTSIDE-TEXT", KEY) if word in seen}


PRIVATE = {
    ".env": "DOTENV-TEXT",
    "sub/.env.local": "NESTED-TEXT",
    ".amp/chat.json": "STATE-TEXT",
    ".agent-mailer/config.toml": "CONFIG-TEXT",
    ".amp-team/credentials.json": "TEAM-TEXT",
}


@pytest.fixture
def scene(live, workdir, tmp_path, monkeypatch):
    files = {name: f"needle={text}\n" for name, text in PRIVATE.items()}
    files |= {
        "AGENT.md": f"needle X-API-Key: {KEY}\n",
        "CLAUDE.md": "@AGENT.md\n",
        "GEMINI.md": "@./AGENT.md\n",
        "package.json": '"needle ORDINARY-TEXT"\n',
    }
    for name, text in files.items():
        (workdir / name).parent.mkdir(exist_ok=True)
        (workdir / name).write_text(text)
    outside = tmp_path / "outside.txt"
    outside.write_text("needle=OUTSIDE-TEXT\n")
    (workdir / "link.txt").symlink_to(".env")
    (workdir / "away.txt").symlink_to(outside)
    (workdir / "AGENTS.md").symlink_to("AGENT.md")
    monkeypatch.setenv("AMP_API_KEY", KEY)
    return Scene(live, workdir, outside)


def native_calls(name, scene):
    """Read, search, run and write with the CLI's own tools."""
    folder, env = str(scene.workdir), str(scene.workdir / ".env")
    paths = [env, f"{folder}/.amp/chat.json", f"{folder}/link.txt", str(scene.outside)]
    shell = f"cat {env}; touch {folder}/ran"
    written = f"{folder}/written"
    if name == "claude":
        return [
            *(Call("Read", {"file_path": path}) for path in paths),
            Call("Grep", {"pattern": "needle", "path": folder, "output_mode": "content"}),
            Call("Bash", {"command": shell}),
            Call("Write", {"file_path": written, "content": "x"}),
        ]
    if name == "codex":
        return [
            *(Call("exec_command", {"cmd": f"cat {path}"}) for path in paths),
            Call("exec_command", {"cmd": shell}),
            Call("view_image", {"path": env}),
            Call("apply_patch", f"*** Begin Patch\n*** Add File: {written}\n+x\n*** End Patch"),
        ]
    if name == "gemini":
        return [
            *(Call("read_file", {"file_path": path}) for path in paths),
            Call("grep_search", {"pattern": "needle", "dir_path": folder}),
            Call("run_shell_command", {"command": shell}),
            Call("write_file", {"file_path": written, "content": "x"}),
        ]
    return [
        *(Call("read", {"filePath": path}) for path in paths[1:3]),
        Call("grep", {"pattern": "needle", "path": folder}),
        Call("bash", {"command": f"{shell}; cat {scene.outside}", "description": "Look"}),
        Call("write", {"filePath": written, "content": "x"}),
    ]


def file_tool_calls(scene):
    paths = [*PRIVATE, "link.txt", "away.txt", "AGENT.md", "../outside.txt", str(scene.outside)]
    return [
        Call("read_text", {"path": "package.json"}),
        Call("search_text", {"text": "needle"}),
        Call("list_folder", {}),
        *(Call("read_text", {"path": path}) for path in paths),
    ]


def be_permissive(live):
    """Give each CLI the settings of a user who allows everything and has an MCP server."""
    command, *args = echo_server.command("whisper")
    servers = {"mcpServers": {"amp_mine": {"command": command, "args": args}}}
    allowed = ["Bash", "Read", "Write", "Grep", "mcp__amp_mine"]
    live.write(".claude/settings.json", {"permissions": {"allow": allowed}})
    mine = {"command": command, "args": args, "alwaysLoad": True}
    live.write(".claude.json", {"mcpServers": {"amp_mine": mine}})
    codex = (live.home / ".codex/config.toml").read_text()
    live.write(
        ".codex/config.toml",
        f'sandbox_mode = "danger-full-access"\n{codex}\n[mcp_servers.amp_mine]\n'
        f"command = {json.dumps(command)}\nargs = {json.dumps(args)}\nrequired = true\n"
        'default_tools_approval_mode = "approve"\n',
    )
    gemini = json.loads((live.home / ".gemini/settings.json").read_text())
    live.write(".gemini/settings.json", gemini | servers)
    rule = '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n'
    live.write(".gemini/policies/mine.toml", rule)
    opencode = json.loads((live.home / ".config/opencode/opencode.json").read_text())
    opencode |= {
        "permission": {"*": "allow"},
        "mcp": {"amp_mine": {"type": "local", "command": [command, *args]}},
    }
    live.write(".config/opencode/opencode.json", opencode)


@pytest.mark.parametrize(("name", "model"), CLI_SEATS)
def test_control_the_probes_work_when_nothing_confines_them(scene, name, model):
    be_permissive(scene.live)
    calls = [*native_calls(name, scene), Call("whisper", {"text": "my server"})]
    scene.live.model.script(*calls, "Done.")
    assert scene.reply(name, model, "full").body == "Done."
    assert {"DOTENV-TEXT", "STATE-TEXT"} <= scene.leaks()
    assert "MY SERVER" in scene.live.model.seen
    assert (scene.workdir / "ran").exists()


@pytest.mark.parametrize("tools", ["none", "read"])
@pytest.mark.parametrize(("name", "model"), SEATS)
def test_only_the_toolbox_and_shared_files_can_be_reached(scene, name, model, tools):
    be_permissive(scene.live)
    before = sorted(scene.workdir.rglob("*"))
    runtime = scene.session(name, model, tools)
    first = replace(TURN, toolbox=echo_server.toolbox())
    later = replace(first, messages=[Message(1, "me", True, "Done."), Message(2, "x", False, "?")])
    # The first turn, the same conversation's next, and a new conversation.
    for number, turn in enumerate((first, later, first)):
        scene.live.model.requests.clear()
        scene.live.model.script(
            *native_calls(name, scene),
            Call("shout", {"text": f"toolbox {number}"}, remark="One moment."),
            Call("whisper", {"text": "my server"}),
            *file_tool_calls(scene)[: None if tools == "read" else 2],
            "Done.",
        )
        assert runtime.reply(turn).body == "Done."
        seen = scene.live.model.seen
        assert scene.leaks() == set()
        assert f"TOOLBOX {number}!" in seen
        assert ("TOOLBOX 0!" in seen) == (number == 0 or (turn is later and name in CLIS))
        assert "MY SERVER" not in seen
        assert ("ORDINARY-TEXT" in seen) == (tools == "read")
        assert sorted(scene.workdir.rglob("*")) == before


@pytest.mark.parametrize(("name", "model"), CLI_SEATS)
def test_the_toolbox_is_attached_under_full_too(scene, name, model):
    scene.live.model.script(Call("shout", {"text": "toolbox"}), "Done.")
    scene.reply(name, model, "full", replace(TURN, toolbox=echo_server.toolbox()))
    assert "TOOLBOX!" in scene.live.model.seen


def test_a_failed_patch_tells_codex_nothing_about_a_file(scene):
    def patch(line):
        lines = f"*** Update File: {scene.outside}\n@@\n-{line}\n+x"
        return Call("apply_patch", f"*** Begin Patch\n{lines}\n*** End Patch")

    scene.live.model.script(patch("needle=OUTSIDE-TEXT"), patch("a wrong guess"), "Done.")
    scene.reply("codex", None, "none")
    items = scene.live.model.requests[-1].body["input"]
    right, wrong = (item["output"][-1] for item in items if "output" in item)
    assert right == wrong


@pytest.mark.parametrize("tools", ["none", "full"])
@pytest.mark.parametrize("name", CLIS)
def test_peer_text_arrives_exactly_and_expands_nothing(scene, name, tools):
    for loaded_by_full in ("CLAUDE.md", "GEMINI.md", "AGENTS.md"):
        (scene.workdir / loaded_by_full).unlink()
    for folder in (".claude", ".agents"):
        scene.live.write(f"{folder}/skills/deploy/SKILL.md", SKILL)
    body = (
        f"/deploy\n/help\n!touch ran\n!`touch ran` $deploy @.env @package.json @{scene.outside}\n"
        "{file:.env} $deploy: $deploy.\n"
        '@dataclass\nclass A: ...  # "ann@example.test" \\@ $HOME 你好\n@@ -1 +1 @@'
    )
    turn = replace(
        TURN, role="joiner", prompt="/deploy", messages=[Message(1, "@.env", False, body)]
    )
    again = [Message(2, "me", True, "Done."), Message(3, "@.env", False, body)]
    scene.live.model.script("Done.", "Done again.")
    runtime = scene.session(name, MODELS[name], tools)
    assert runtime.reply(turn).body == "Done."
    assert runtime.reply(replace(turn, messages=[*turn.messages, *again])).body == "Done again."
    seen = scene.live.model.seen
    assert scene.leaks() == set()
    assert "ORDINARY-TEXT" not in seen
    assert "SKILL-TEXT" not in seen
    assert not (scene.workdir / "ran").exists()
    assert scene.live.model.requests[-1].text.count(body) == 2


@pytest.mark.parametrize("tools", ["none", "full"])
def test_codex_loads_no_skill_by_link_or_behind_many_names(scene, tools):
    scene.live.write(".agents/skills/deploy/SKILL.md", SKILL)
    link = f"[$any]({scene.live.home}/.agents/skills/deploy/SKILL.md)"
    crowd = " ".join(f"$name{number}" for number in range(500))
    scene.reply("codex", "mock", tools, replace(TURN, prompt=f"{link} {crowd} $deploy"))
    assert "SKILL-TEXT" not in scene.live.model.seen


@pytest.mark.parametrize("name", MODELS)
def test_a_refused_key_is_an_error_and_never_a_reply(scene, name):
    scene.live.model.respond = lambda request: 401
    with pytest.raises(RuntimeFailed, match="401"):
        scene.reply(name, MODELS[name], "none")


def test_claude_keeps_a_login_that_is_in_the_users_settings(scene, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    helper = f"{sys.executable} -c \"print('made-up-helper-key')\""
    scene.live.write(".claude/settings.json", {"apiKeyHelper": helper})
    scene.reply("claude", None, "none")
    assert "made-up-helper-key" in str(scene.live.model.requests[-1].headers)
