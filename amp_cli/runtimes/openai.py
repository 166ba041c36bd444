"""`openai`: any endpoint that speaks the Chat Completions API, such as Ollama or llama.cpp."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from amp_cli.errors import AmpError, ConfigError, Refused, RuntimeFailed, UsageError
from amp_cli.runtimes import files
from amp_cli.runtimes.base import Host, RuntimeSpec, Turn
from amp_cli.runtimes.completions import Endpoint, Function, check_settings
from amp_cli.runtimes.guard import check_stop
from amp_cli.runtimes.prompt import render
from amp_cli.secrets import redact
from amp_cli.tools import ToolSpec

MAX_TOOL_ROUNDS = 25

_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)

_Call = Callable[[str, Mapping[str, Any]], Mapping[str, Any]]


def check(spec: RuntimeSpec, settings: Mapping[str, str]) -> None:
    """Refuse a choice that no request could succeed with."""
    if not spec.model:
        raise ConfigError(
            "The openai runtime needs a model.",
            hint="Name one, or set AMP_MODEL.",
            cli_hint="Pass --model NAME, or set AMP_MODEL.",
        )
    if spec.tools == "full":
        raise UsageError(
            "The openai runtime has no tools of its own for --tools full to allow.",
            hint="Use the tool mode read, or an agent CLI such as claude.",
            cli_hint="Use --tools read, or an agent CLI such as --runtime claude.",
        )
    check_settings(settings)


def compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Ask the model, running the tools it calls, until it answers in words."""
    tools = _tools(spec, host, turn)
    messages: list[dict[str, Any]] = [{"role": "user", "content": render(turn)}]
    request: dict[str, Any] = {"model": spec.model, "messages": messages}
    if tools:
        request["tools"] = [
            {"type": "function", "function": msgspec.to_builtins(tool)}
            for tool, _ in tools.values()
        ]
    with Endpoint(spec, host) as endpoint:
        for _ in range(MAX_TOOL_ROUNDS + 1):
            raw, message = endpoint.complete(request)
            if not message.tool_calls:
                # Local reasoning models may think aloud first, about their private notes too.
                return _THINKING.sub("", message.content or "")
            messages.append(raw)
            for call in message.tool_calls:
                check_stop(host)
                result = redact(_run_tool(tools, call.function), host.secrets)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeFailed(
        f"{spec.model} was still calling tools after {MAX_TOOL_ROUNDS} rounds.",
        hint="Nothing was sent. Ask for less at once, or use a stronger model.",
    )


def _tools(spec: RuntimeSpec, host: Host, turn: Turn) -> dict[str, tuple[ToolSpec, _Call]]:
    tools: dict[str, tuple[ToolSpec, _Call]] = {}
    if spec.tools == "read":
        view = files.Files.of(host)
        tools |= {tool.name: (tool, view.call) for tool in files.TOOLS}
    if turn.toolbox:
        tools |= {tool.name: (tool, turn.toolbox.call) for tool in turn.toolbox.tools}
    return tools


def _run_tool(tools: Mapping[str, tuple[ToolSpec, _Call]], function: Function) -> str:
    """Return a call's result as JSON. A mistake goes back to the model, which can mend it."""
    try:
        if function.name not in tools:
            raise Refused(f"There is no tool {function.name!r}.")
        arguments = msgspec.json.decode(function.arguments or "{}", type=dict[str, Any])
        result = tools[function.name][1](function.name, arguments)
    except msgspec.DecodeError as error:
        result = {"error": f"The arguments are not a JSON object: {error}."}
    except AmpError as error:
        result = {"error": f"{error.message} {error.hint}".strip()}
    return json.dumps(result, ensure_ascii=False)
