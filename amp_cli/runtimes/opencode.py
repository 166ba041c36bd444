"""`opencode`: one `opencode run`."""

import json
from typing import Any

from amp_cli.errors import ConfigError
from amp_cli.runtimes.agent_cli import Launch, events, launch
from amp_cli.runtimes.base import Host, RuntimeSpec, Turn
from amp_cli.runtimes.prompt import render

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_AGENT = "amp-confined"


def compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Run one turn and return its final message."""
    args = ["run", "--format", "json", "--title", "amp"]  # a title saves a model call
    with launch(spec, host, turn, "ANTHROPIC_", "OPENAI_", "GEMINI_API_KEY", "GOOGLE_") as cli:
        if cli.confined:
            args += ["--pure", "--agent", _AGENT]
        cli.env[_CONFIG] = json.dumps(_config(cli))
        finished = cli.run(args, render(turn))
    parts: list[str] = []
    error = None
    for event in events(finished.stdout):
        match event:
            case {"type": "step_start"}:
                parts.clear()  # only the last step is the reply; the others led to tool calls
            case {"type": "text", "part": {"text": str(text)}}:
                parts.append(text)
            case {"type": "error", "error": {"data": {"message": message}} | message}:
                error = message
            case {"type": "step_finish", "part": {"reason": "length"}}:
                error = "the model ran out of tokens in mid-reply"
    if finished.status != 0 or error or not parts:
        raise cli.failure(finished, error)
    return "\n\n".join(parts)


def _config(cli: Launch) -> dict[str, Any]:
    try:
        config = dict(json.loads(cli.env.get(_CONFIG) or "{}"))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{_CONFIG} is not a JSON object.", hint="Fix or unset it.") from error
    allowed: dict[str, str] = {}
    for name, server in cli.servers.items():
        config.setdefault("mcp", {})[name] = {
            "type": "local",
            "command": server.command,
            "environment": {**server.env},
            "enabled": True,
        }
        # By exact name: "amp_*" would also admit the tools of a server called "amp_other".
        allowed |= {f"{name}_{tool.name}": "allow" for tool in server.tools}
    if cli.confined:
        config["share"] = "disabled"
        agent = {"mode": "primary", "permission": {"*": "deny", **allowed}}  # the last match wins
        config.setdefault("agent", {})[_AGENT] = agent
    elif allowed:
        given = config.get("permission", {})
        config["permission"] = ({"*": given} if isinstance(given, str) else given) | allowed
    return config
