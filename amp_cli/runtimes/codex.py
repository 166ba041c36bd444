"""`codex`: Codex's app server, with a thread for each conversation."""

import tomllib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from amp_cli import __version__
from amp_cli.errors import ConfigError
from amp_cli.protocol.usage import Usage
from amp_cli.runtimes.agent_cli import SERVER, SYSTEM_PROMPT, AgentCli, Json
from amp_cli.runtimes.answer import cut_short
from amp_cli.runtimes.base import Reply
from amp_cli.runtimes.pool import CliModel
from amp_cli.runtimes.prompt import Part

_CONFINED = (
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
_NOT_TOOLS = ("userMessage", "agentMessage", "reasoning")
_TOKENS = ("inputTokens", "cachedInputTokens", "outputTokens")


class Codex(AgentCli):
    """A `codex app-server` process."""

    _thread: str | None = None

    def start(self) -> None:
        config = ["analytics.enabled=false", "approval_policy=never"]
        config += _CONFINED if self.confined else ()
        if key := self.env.get("CODEX_API_KEY"):
            config.append("cli_auth_credentials_store=ephemeral")  # leaves the user's login alone
        self.spawn("app-server", *(word for setting in config for word in ("-c", setting)))
        self.request("initialize", clientInfo={"name": "amp", "version": __version__})
        self.send({"jsonrpc": "2.0", "method": "initialized"})
        if key:  # only `codex exec` reads the variable
            self.request("account/login/start", type="apiKey", apiKey=key)

    def begin(self) -> None:
        if self._thread:
            self.request("thread/unsubscribe", threadId=self._thread)
        # The user's own servers can only be turned off one by one.
        servers: Json = {name: {"enabled": False} for name in self._servers_to_turn_off()}
        if self.port:
            servers[SERVER] = {
                "command": self.port.command[0],
                "args": self.port.command[1:],
                "env": self.port.env,
                "enabled": True,
                "required": True,
                "default_tools_approval_mode": "approve",
            }
        self._thread = self.request(
            "thread/start",
            cwd=str(self.cwd),
            ephemeral=True,
            model=self.spec.model,
            baseInstructions=SYSTEM_PROMPT if self.confined else None,
            config={"mcp_servers": servers},
        )["thread"]["id"]
        self._tokens: Json = {}

    def say(self, head: str, parts: Sequence[Part]) -> Reply:
        # In a turn's input, "$name" loads the skill of that name. Added to the history, text is
        # only text. So the input is the last part alone, which is amp's own words.
        content = [_block(part) for part in (head, *parts[:-1]) if part]
        item = {"type": "message", "role": "user", "content": content}
        self.request("thread/inject_items", threadId=self._thread, items=[item])
        before = self._tokens
        self._said: list[str] = []
        self._response_ended = False
        self._outcome: Json | None = None
        self.request(
            "turn/start", threadId=self._thread, input=[{"type": "text", "text": parts[-1]}]
        )
        while (outcome := self._ended()) is None:
            self.step()
        if outcome["status"] != "completed":
            raise self.failure((outcome.get("error") or {}).get("message") or outcome["status"])
        used = (self._tokens[name] - before.get(name, 0) for name in _TOKENS if self._tokens)
        return Reply("\n\n".join(self._said), usage=Usage(*used))

    def _ended(self) -> Json | None:
        return self._outcome

    def notice(self, method: str, params: Json) -> None:
        if params.get("threadId") != self._thread:
            return
        match method, params:
            case "item/started", {"item": {"type": "agentMessage"}} if self._response_ended:
                self._said, self._response_ended = [], False  # what came before led to a tool
                self.show("")
            case "item/started", {"item": {"type": kind}} if kind not in _NOT_TOOLS:
                self._said = []
                self.tool_called()
            case "item/agentMessage/delta", {"delta": str(text)}:
                self.show(self.draft + text)
            case "item/completed", {"item": {"type": "agentMessage", "text": str(text)} as item}:
                self._said += [text] if item.get("phase") != "commentary" else []
            case "error", {"willRetry": True} if self._said:
                # The retry is shown this piece as said, and may go on from it.
                raise cut_short("the connection broke")
            case "error", _:
                self.show("")
            case "thread/tokenUsage/updated", {"tokenUsage": {"total": total}}:
                self._tokens, self._response_ended = total, True
            case "turn/completed", {"turn": turn}:
                self._outcome = turn

    def _servers_to_turn_off(self) -> list[str]:
        names: list[str] = []
        folders = ("/etc/codex", self.env.get("CODEX_HOME") or Path.home() / ".codex")
        for folder in folders if self.confined else ():
            path = Path(folder, "config.toml")
            try:
                names += tomllib.loads(path.read_text(encoding="utf-8-sig")).get("mcp_servers", {})
            except FileNotFoundError:
                continue
            except (OSError, ValueError) as error:
                raise ConfigError(
                    f"Cannot read {path} to turn off its MCP servers: {error}.",
                    hint="Fix that file.",
                ) from error
        return names


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": part.url()}


connect = partial(CliModel, Codex)
