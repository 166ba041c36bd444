"""`claude`: Claude Code in print mode, with streamed JSON in both directions."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from amp_cli.protocol.usage import Usage
from amp_cli.runtimes.agent_cli import SERVER, AgentCli, Json
from amp_cli.runtimes.answer import cut_short
from amp_cli.runtimes.base import Reply
from amp_cli.runtimes.pool import CliModel
from amp_cli.runtimes.prompt import Part

# Without this, "@path" in a prompt attaches that file, even when there are no tools.
_NO_ATTACHMENTS = {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"}

# --restricted ignores the user's settings. These are the ones that say how to reach a model.
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "env", "model")

_WHOLE = ("end_turn", "stop_sequence")


class Claude(AgentCli):
    """A `claude` process."""

    max_conversations = 1
    _spent_usd = 0.0

    def start(self) -> None:
        self.env |= _NO_ATTACHMENTS
        # By default even a wrong key is retried for three minutes.
        self.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "4")
        args = ["-p", "--input-format", "stream-json", "--output-format", "stream-json"]
        args += ["--verbose", "--include-partial-messages", "--no-session-persistence"]
        settings: Json = {}
        if self.confined:
            self.env["DISABLE_AUTO_COMPACT"] = "1"
            args += ["--restricted", "--strict-mcp-config", "--disable-slash-commands"]
            args += ["--permission-mode", "dontAsk", "--tools", ""]
            settings = self._login_settings()
        settings["env"] = settings.get("env", {}) | _NO_ATTACHMENTS
        args += ["--settings", self.file("settings.json", json.dumps(settings))]
        if self.port:
            command, *rest = self.port.command
            # Without alwaysLoad, the turn may begin before the server is up.
            server = {"command": command, "args": rest, "env": self.port.env, "alwaysLoad": True}
            servers = self.file("mcp.json", json.dumps({"mcpServers": {SERVER: server}}))
            args += ["--mcp-config", servers, "--allowedTools", f"mcp__{SERVER}"]
        self.spawn(*args, *(["--model", self.spec.model] if self.spec.model else []))

    def say(self, head: str, parts: Sequence[Part]) -> Reply:
        if head:
            # As the system prompt it is cached by itself, and so for a new conversation too.
            system = {"systemPrompt": [head]} if self.confined else {"appendSystemPrompt": head}
            request = {"subtype": "initialize", **system}
            self.send({"type": "control_request", "request_id": "head", "request": request})
        content = [_block(part) for part in parts]
        self.send({"type": "user", "message": {"role": "user", "content": content}})
        said, said_in, stop_reason = "", None, None
        while True:
            event = self.receive()
            match {} if event.get("parent_tool_use_id") else event:
                case {"event": {"type": "message_start"}}:
                    stop_reason = None
                    self.show("")
                case {"event": {"delta": {"type": "text_delta", "text": str(text)}}}:
                    self.show(self.draft + text)
                case {"event": {"delta": {"stop_reason": reason}}}:
                    stop_reason = reason
                case {"type": "assistant", "message": {"content": [*blocks]} as message}:
                    if message.get("id") != said_in:
                        said, said_in = "", message.get("id")
                    stop_reason = message.get("stop_reason") or stop_reason
                    said += "".join(block["text"] for block in blocks if block["type"] == "text")
                    if any(block["type"] == "tool_use" for block in blocks):
                        said = ""
                        self.tool_called()
                case {"type": "user"} if said and stop_reason not in _WHOLE:
                    # It asks the model to go on, and would report only the last piece.
                    raise cut_short(stop_reason or "the connection broke")
                case {"type": "control_response", "response": {"error": error}}:
                    raise self.failure(error)
                case {"type": "result"}:
                    if event.get("is_error") or "result" not in event:
                        raise self.failure(event.get("result") or event.get("errors"))
                    if event.get("stop_reason") not in (None, *_WHOLE):
                        raise cut_short(event["stop_reason"])
                    return Reply(said or event["result"] or "", usage=self._usage(event))

    def _usage(self, result: Json) -> Usage:
        if not (used := result.get("usage")):
            return Usage()
        cached = used.get("cache_read_input_tokens", 0)
        fresh = used.get("input_tokens", 0) + used.get("cache_creation_input_tokens", 0)
        before, self._spent_usd = self._spent_usd, result.get("total_cost_usd", 0)
        return Usage(fresh + cached, cached, used.get("output_tokens"), self._spent_usd - before)

    def _login_settings(self) -> Json:
        folder = Path(self.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
        try:
            settings = json.loads((folder / "settings.json").read_bytes())
        except (OSError, ValueError):
            return {}  # as Claude Code itself does in print mode
        return {name: settings[name] for name in _LOGIN_SETTINGS if name in settings}


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": part.base64()}
    return {"type": "image", "source": source}


connect = partial(CliModel, Claude)
