"""`opencode`: over ACP, and over the HTTP server that it runs beside that.

ACP reports a reply that ran out of tokens as finished, and the usage of only its last step. So
the reply is read from the server, which has a password because it can run commands.
"""

import json
import socket
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from secrets import token_hex
from typing import Any

import httpx

from amp_cli.errors import ConfigError
from amp_cli.protocol.usage import Usage
from amp_cli.runtimes.acp import AcpCli
from amp_cli.runtimes.agent_cli import SERVER, SYSTEM_PROMPT, Json
from amp_cli.runtimes.answer import cut_short
from amp_cli.runtimes.base import Reply
from amp_cli.runtimes.pool import CliModel
from amp_cli.runtimes.prompt import Part

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_AGENT = "amp-confined"
_HTTP_SECONDS = 30


class Opencode(AcpCli):
    """An `opencode acp` process."""

    def start(self) -> None:
        self.env[_CONFIG] = json.dumps(self._config())
        self._login = "amp", token_hex(16)
        self.env["OPENCODE_SERVER_USERNAME"], self.env["OPENCODE_SERVER_PASSWORD"] = self._login
        for name in ("NO_PROXY", "no_proxy"):  # it calls that server itself
            exempt = self.env.get(name) or self.env.get(name.swapcase())
            self.env[name] = exempt if exempt == "*" else f"{exempt or 'localhost'},127.0.0.1"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        args = ["acp", "--hostname", "127.0.0.1", "--port", str(self._port), "--mdns=false"]
        self.spawn(*args, *(["--pure"] if self.confined else []))
        self.greet()

    def begin(self) -> None:
        if self.session:
            self.request("session/close", sessionId=self.session)
        options = self.new_session(with_tools=False).get("configOptions", ())
        chosen = {option["id"]: option.get("currentValue") for option in options}
        # It falls back to its defaults without a word.
        wanted = {"model": self.spec.model, "mode": _AGENT if self.confined else None}
        for name, value in wanted.items():
            if value and chosen.get(name) != value:
                raise self.failure(value, f"does not have this {name}")

    def say(self, head: str, parts: Sequence[Part]) -> Reply:
        self.prompt(head, parts)
        messages = self._get(f"/session/{self.session}/message", limit=self.tool_calls + 10)
        steps = list(takewhile(lambda one: one["info"]["role"] != "user", reversed(messages)))
        if not steps:
            raise self.failure("", "gave no reply")
        last, *earlier = steps
        if last["info"].get("finish") != "stop":
            raise cut_short(last["info"].get("finish"))
        if earlier and _parts(earlier[0], "text") and not _parts(earlier[0], "tool"):
            raise cut_short("the connection broke")  # and the last step only went on from there
        text = "\n\n".join(part["text"] for part in _parts(last, "text"))
        return Reply(text, usage=sum((_usage(step["info"]) for step in steps), Usage()))

    def _get(self, path: str, **params: int) -> Any:
        try:
            return (
                httpx.get(
                    f"http://127.0.0.1:{self._port}{path}",
                    params=params,
                    auth=self._login,
                    timeout=_HTTP_SECONDS,
                    trust_env=False,
                    verify=False,  # plain HTTP, so loading certificates would only take time
                )
                .raise_for_status()
                .json()
            )
        except (httpx.HTTPError, ValueError) as error:
            raise self.failure(error) from error

    def _config(self) -> Json:
        try:
            config = dict(json.loads(self.env.get(_CONFIG) or "{}"))
        except (ValueError, TypeError) as error:
            raise ConfigError(
                f"{_CONFIG} is not a JSON object.", hint="Fix or unset it."
            ) from error
        agents = config.setdefault("agent", {})
        agents["title"] = {"disable": True}  # saves a model call
        if self.spec.model:
            config["model"] = self.spec.model
        allowed: dict[str, str] = {}
        if self.port:
            config.setdefault("mcp", {})[SERVER] = {
                "type": "local",
                "command": self.port.command,
                "environment": self.port.env,
                "enabled": True,
            }
            # By exact name: "amp_*" would also admit the tools of a server called "amp_other".
            allowed = {f"{SERVER}_{tool.name}": "allow" for tool in self.port.tools}
        if self.confined:
            config |= {"share": "disabled", "default_agent": _AGENT, "compaction": {"auto": False}}
            permission = {"*": "deny", **allowed}  # the last match wins
            agents[_AGENT] = {"mode": "primary", "prompt": SYSTEM_PROMPT, "permission": permission}
        elif allowed:
            given = config.get("permission", {})
            config["permission"] = ({"*": given} if isinstance(given, str) else given) | allowed
        return config


def _parts(message: Json, kind: str) -> list[Json]:
    return [part for part in message["parts"] if part["type"] == kind]


def _usage(info: Json) -> Usage:
    tokens, cache = info["tokens"], info["tokens"]["cache"]
    read = tokens["input"] + cache["read"] + cache["write"]
    if not read:
        return Usage()
    # It gives a cost of 0 for a model whose price it does not know.
    return Usage(read, cache["read"], tokens["output"] + tokens["reasoning"], info["cost"] or None)


connect = partial(CliModel, Opencode)
