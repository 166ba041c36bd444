"""`gemini`: Gemini CLI, driven over the Agent Client Protocol (ACP).

Its plain headless mode attaches any "@path" in the prompt, with no switch to stop that, and takes
MCP servers only from settings files. Over ACP, text is only text and a server is an argument.
"""

import json
from typing import Any

from amp_cli.runtimes.agent_cli import Launch, events, launch
from amp_cli.runtimes.base import Host, RuntimeSpec, Turn
from amp_cli.runtimes.prompt import render

_RULE = '[[rule]]\ntoolName = "{}"\ndecision = "{}"\npriority = {}\n'


def compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Run one turn and return its final message."""
    with launch(spec, host, turn, "GEMINI_API_KEY", "GOOGLE_") as cli:
        # Otherwise it starts itself a second time, only to have a larger heap.
        cli.env.setdefault("GEMINI_CLI_NO_RELAUNCH", "true")
        session = _Dialogue(cli, render(turn))
        opening = _request("initialize", protocolVersion=1, clientCapabilities={})
        finished = cli.run(_arguments(cli), opening, session.answer)
    if not session.complete:
        raise cli.failure(finished, session.error)
    return "".join(session.chunks)


def _arguments(cli: Launch) -> list[str]:
    args = ["--acp", "--skip-trust"]
    if cli.confined:
        rules = [_RULE.format("*", "deny", 900)]
        # By full name: over ACP, a rule that names a server matches nothing.
        rules += (
            _RULE.format(f"mcp_{name}_{tool.name}", "allow", 910)
            for name, server in cli.servers.items()
            for tool in server.tools
        )
        args += ["--policy", cli.file("policy.toml", "\n".join(rules)), "--extensions", "none"]
        args += ["--allowed-mcp-server-names", ",".join(cli.servers) or "none"]
    return args


class _Dialogue:
    """Our side of the dialogue: initialize, open a session, prompt, and gather the reply."""

    def __init__(self, cli: Launch, prompt: str) -> None:
        self._cli = cli
        self._prompt = prompt
        self.chunks: list[str] = []
        self.complete = False
        self.error: object = None

    def answer(self, line: bytes) -> str | None:
        match next(events(line), None):
            case {"method": "session/update", "params": {"update": update}}:
                self._note(update)
            case {"method": "session/request_permission", "id": asked, "params": params}:
                return _message(id=asked, result={"outcome": self._permission(params)})
            case {"method": _, "id": asked}:
                return _message(id=asked, error={"code": -32601, "message": "Method not found"})
            case {"error": {"message": message}}:
                self.error = message
                return None
            case {"id": "initialize"}:
                return _request("session/new", cwd=str(self._cli.cwd), mcpServers=self._servers())
            case {"id": "session/new", "result": {"sessionId": session}}:
                prompt = [{"type": "text", "text": self._prompt}]
                return _request("session/prompt", sessionId=session, prompt=prompt)
            case {"id": "session/prompt", "result": {"stopReason": reason}}:
                self.complete = reason == "end_turn"
                self.error = f"it stopped early ({reason})"
                return None
        return ""

    def _permission(self, request: dict[str, Any]) -> dict[str, str]:
        """Allow our own tools. Under `full` a --policy for that would displace the user's."""
        match request.get("toolCall"):
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": str(server)}}}}:
                ours = server in self._cli.servers
            case _:
                ours = False
        for option in request.get("options", ()):
            if option["kind"] == ("allow_once" if ours else "reject_once"):
                return {"outcome": "selected", "optionId": option["optionId"]}
        return {"outcome": "cancelled"}

    def _note(self, update: object) -> None:
        match update:
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self.chunks.clear()  # what came before was a remark on the way, not the reply
            case {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}:
                self.chunks.clear()
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.chunks.append(text)

    def _servers(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "command": server.command[0],
                "args": server.command[1:],
                "env": [{"name": key, "value": value} for key, value in server.env.items()],
            }
            for name, server in self._cli.servers.items()
        ]


def _request(method: str, **params: object) -> str:
    return _message(id=method, method=method, params=params)


def _message(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", **fields}) + "\n"
