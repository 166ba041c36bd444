"""`codex`: Codex in exec mode."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from amp_cli.errors import ConfigError
from amp_cli.runtimes.agent_cli import Launch, events, launch
from amp_cli.runtimes.base import Host, RuntimeSpec, Turn
from amp_cli.runtimes.prompt import render

_CONFINED = (
    "approval_policy=never",
    # apply_patch cannot be turned off, and under `-s read-only` its errors confirm guesses at any
    # file's lines. This profile hides all but the empty folder; adding `-s` would override it.
    "default_permissions=amp-confined",
    'permissions.amp-confined.filesystem={":workspace_roots"={"."="read"}}',
    "skills.include_instructions=false",
    "web_search=disabled",
    "agents.enabled=false",
    "features.shell_tool=false",
    "features.view_image=false",
    "features.plugins=false",
    "features.apps=false",
    "features.browser_use=false",
    "features.computer_use=false",
    "features.image_generation=false",
    "features.goals=false",
    "features.hooks=false",
    "features.memories=false",
)

# "$name" in a prompt loads the skill of that name, and "[$any](path)" the one at that path.
_MENTION = re.compile(r"\$([\w:-]+)", re.ASCII)
_LINKED_MENTION = re.compile(r"(?<=\[[$@])(?=[^\]\[]*\]\s*\()")
_MAX_NAMES_CHARS = 1000  # they go on the command line
_JOINER = "\N{WORD JOINER}"


def compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Run one turn and return its final message."""
    with launch(spec, host, turn, "OPENAI_", "CODEX_API_KEY") as cli:
        for server in cli.servers.values():
            cli.env.update(server.env)
        prompt, skills = _without_mentions(render(turn))
        finished = cli.run(_arguments(cli, skills), prompt)
    text = error = None
    for event in events(finished.stdout):
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(said)}}:
                text = said
            case {"type": "item.completed", "item": {"type": "mcp_tool_call"}}:
                text = None  # what came before was a remark on the way, not the reply
            case {"type": "turn.failed", "error": {"message": message}}:
                error = message
    if finished.status != 0 or error or text is None:
        raise cli.failure(finished, error)
    return text.replace(f"${_JOINER}", "$").replace(f"[@{_JOINER}", "[@")


def _without_mentions(prompt: str) -> tuple[str, list[str]]:
    """Return the prompt, and the skills to turn off so that it loads none.

    Codex has no switch for all skills. Turning off each name leaves code such as `$path` intact.
    Links, and names past the limit, are broken with an invisible character instead.
    """
    names: set[str] = set()
    room = _MAX_NAMES_CHARS

    def handle(mention: re.Match[str]) -> str:
        nonlocal room
        name = mention[1]
        if name not in names:
            room -= len(name) + 10
            if room < 0:
                return f"${_JOINER}{name}"
            names.update((name, name.strip(":"), name.partition(":")[0]))
        return mention[0]

    return _MENTION.sub(handle, _LINKED_MENTION.sub(_JOINER, prompt)), sorted(names - {""})


def _arguments(cli: Launch, skills_off: list[str]) -> list[str]:
    args = ["exec", "--json", "--skip-git-repo-check", "--ephemeral"]
    config = ["analytics.enabled=false"]  # offline, sending them holds up the exit for 5 s
    if skills_off:
        entries = ",".join(_toml({"name": name, "enabled": False}) for name in skills_off)
        config.append(f"skills.config=[{entries}]")
    servers: dict[str, object] = {}
    if cli.confined:
        config += _CONFINED
        # The user's own servers can only be turned off one by one.
        servers |= {name: {"enabled": False} for name in _configured_servers(cli)}
    for name, server in cli.servers.items():
        servers[name] = {
            "command": server.command[0],
            "args": list(server.command[1:]),
            "env_vars": list(server.env),
            "enabled": True,
            "required": True,
            "default_tools_approval_mode": "approve",
        }
    if servers:
        config.append(f"mcp_servers={_toml(servers)}")
    return [*args, *(word for setting in config for word in ("-c", setting)), "-"]


def _configured_servers(cli: Launch) -> list[str]:
    names: list[str] = []
    for folder in ("/etc/codex", cli.env.get("CODEX_HOME") or Path.home() / ".codex"):
        path = Path(folder, "config.toml")
        try:
            names += tomllib.loads(path.read_text(encoding="utf-8-sig")).get("mcp_servers", {})
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"Cannot read {path} to turn off its MCP servers: {error}.", hint="Fix that file."
            ) from error
    return names


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)  # strings, lists and booleans are spelled alike
