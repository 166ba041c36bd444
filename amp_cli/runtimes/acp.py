"""The Agent Client Protocol (ACP), which Gemini CLI and opencode speak.

Over it, text is only text ("@path" attaches nothing), and an MCP server is an argument.
"""

from collections.abc import Sequence

from amp_cli.runtimes.agent_cli import SERVER, AgentCli, Json
from amp_cli.runtimes.answer import cut_short
from amp_cli.runtimes.prompt import Part


class AcpCli(AgentCli):
    """A process with a session for each conversation."""

    session: str | None = None

    def greet(self) -> None:
        """Open the dialogue."""
        self.request("initialize", protocolVersion=1, clientCapabilities={})

    def new_session(self, *, with_tools: bool) -> Json:
        """Open a session, and return what the CLI says of it."""
        servers = []
        if self.port and with_tools:
            command, *args = self.port.command
            env = [{"name": name, "value": value} for name, value in self.port.env.items()]
            servers.append({"name": SERVER, "command": command, "args": args, "env": env})
        opened = self.request("session/new", cwd=str(self.cwd), mcpServers=servers)
        self.session = opened["sessionId"]
        return opened

    def prompt(self, head: str, parts: Sequence[Part]) -> Json:
        """Take a turn, and return its result. `draft` then holds the reply."""
        blocks = [_block(part) for part in (head, *parts) if part]
        result = self.request("session/prompt", sessionId=self.session, prompt=blocks)
        if result.get("stopReason") != "end_turn":
            raise cut_short(result.get("stopReason"))
        return result

    def notice(self, method: str, params: Json) -> None:
        match params.get("sessionId") == self.session and params.get("update"):
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self.tool_called()
            case {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}:
                self.show("")
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.show(self.draft + text)

    def answer(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        # Allow only our own tools. Under `full`, a policy for that would displace the user's.
        match params.get("toolCall"):
            case {"_meta": {"gemini-cli": {"mcp": {"server_name": server}}}}:
                ours = self.port is not None and server == SERVER
            case _:
                ours = False
        for option in params.get("options", ()):
            if option["kind"] == ("allow_once" if ours else "reject_once"):
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "mimeType": part.media_type, "data": part.base64()}
