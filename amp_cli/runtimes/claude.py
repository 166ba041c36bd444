"""`claude`: Claude Code in print mode."""

import json
from pathlib import Path
from typing import Any

from amp_cli.runtimes.agent_cli import Launch, events, launch
from amp_cli.runtimes.base import Host, RuntimeSpec, Turn
from amp_cli.runtimes.prompt import render

# Without this, "@path" in a prompt attaches that file, even when there are no tools.
_NO_ATTACHMENTS = {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"}

# --restricted ignores the user's settings. These are the ones that say how to reach a model.
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "env", "model")


def compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Run one turn and return its final message."""
    with launch(spec, host, turn, "ANTHROPIC_", "CLAUDE_CODE_OAUTH_TOKEN") as cli:
        cli.env.update(_NO_ATTACHMENTS)
        # By default even a wrong key is retried for three minutes.
        cli.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "4")
        finished = cli.run(_arguments(cli), render(turn))
    result = next((e for e in events(finished.stdout) if "result" in e or "is_error" in e), {})
    if finished.status != 0 or result.get("is_error") or "result" not in result:
        raise cli.failure(finished, result.get("result") or result.get("errors"))
    return str(result["result"] or "")


def _arguments(cli: Launch) -> list[str]:
    args = ["-p", "--output-format", "json", "--no-session-persistence"]
    # With `verbose` on, the output would be a list of every message.
    settings: dict[str, Any] = {"verbose": False}
    if cli.confined:
        args += ["--restricted", "--strict-mcp-config", "--disable-slash-commands"]
        args += ["--permission-mode", "dontAsk", "--tools", ""]
        settings |= _login_settings(cli)
    settings["env"] = settings.get("env", {}) | _NO_ATTACHMENTS
    args += ["--settings", cli.file("settings.json", json.dumps(settings))]
    if cli.servers:
        servers = {
            name: {
                "command": server.command[0],
                "args": server.command[1:],
                "env": {**server.env},
                "alwaysLoad": True,  # or the turn may begin before the server is up
            }
            for name, server in cli.servers.items()
        }
        args += ["--mcp-config", cli.file("mcp.json", json.dumps({"mcpServers": servers}))]
        args += ["--allowedTools", ",".join(f"mcp__{name}" for name in servers)]
    return args


def _login_settings(cli: Launch) -> dict[str, Any]:
    folder = Path(cli.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    try:
        settings = json.loads((folder / "settings.json").read_bytes())
    except (OSError, ValueError):
        return {}  # as Claude Code itself does in print mode
    return {name: settings[name] for name in _LOGIN_SETTINGS if name in settings}
