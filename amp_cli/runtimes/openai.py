"""`openai`: any endpoint that speaks the Chat Completions API, such as Ollama or llama.cpp."""

import json
from collections.abc import Mapping

import msgspec

from amp_cli.errors import AmpError, ConfigError, RuntimeFailed, UsageError
from amp_cli.protocol.usage import Usage
from amp_cli.runtimes.answer import check_read_whole, prompt_cut
from amp_cli.runtimes.base import Reply, RuntimeSpec, Turn
from amp_cli.runtimes.completions import CalledFunction, Endpoint, Json, check_settings
from amp_cli.runtimes.guard import check_stop
from amp_cli.runtimes.model import Model
from amp_cli.runtimes.prompt import Part, Prompt
from amp_cli.tools import Toolbox, ToolSpec

MAX_TOOL_ROUNDS = 25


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
            "The openai runtime has no tools of its own for the mode full to allow.",
            hint="Use the tool mode read, or an agent CLI such as claude.",
            cli_hint="Use --tools read, or an agent CLI such as --runtime claude.",
        )
    check_settings(settings)


class OpenAI(Model):
    """A session with an endpoint."""

    def ask(self, turn: Turn, prompt: Prompt, toolbox: Toolbox) -> Reply:
        content = [*map(_block, (prompt.head, *prompt.parts))] if prompt.images else prompt.text
        messages: list[Json] = [{"role": "user", "content": content}]
        request: Json = {"model": self.spec.model, "messages": messages}
        if toolbox.tools:
            request["tools"] = [_offer(tool) for tool in toolbox.tools]
        usage = Usage()
        with Endpoint(self.spec, self.host) as endpoint:
            for _ in range(MAX_TOOL_ROUNDS + 1):
                completion = endpoint.complete(request)
                usage += completion.usage
                check_read_whole(prompt, completion.usage.input_tokens)
                _check_at_the_limit(endpoint, request, completion.usage.input_tokens)
                if not completion.calls:
                    return Reply(completion.text, usage=usage)
                messages.append(completion.message)
                for call in completion.calls:
                    check_stop(self.host)
                    result = _run_tool(toolbox, call.function)
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        raise RuntimeFailed(
            f"{self.spec.model} was still calling tools after {MAX_TOOL_ROUNDS} rounds.",
            hint="Nothing was sent. Ask for less at once, or use a stronger model.",
        )


connect = OpenAI


def _check_at_the_limit(endpoint: Endpoint, request: Json, input_tokens: int | None) -> None:
    """Refuse a prompt that only just overflowed, which its length alone cannot show.

    A cut prompt fills the context exactly, and contexts have round sizes. So when the count is
    round, ask again with more words. If the count does not grow, the server is cutting.
    """
    if not input_tokens or not ((input_tokens + 1) % 2048 < 2 or input_tokens % 4000 == 0):
        return
    *earlier, last = request["messages"]
    padding = " a" * 50
    more = padding if isinstance(last["content"], str) else [_block(padding)]
    messages = [*earlier, last | {"content": last["content"] + more}]
    counted = endpoint.count_tokens(request | {"messages": messages})
    if counted is not None and counted <= input_tokens:
        raise prompt_cut(input_tokens)


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.url()}}


def _offer(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _run_tool(toolbox: Toolbox, function: CalledFunction) -> str:
    """Return a call's result as JSON. A mistake goes back to the model, which can mend it."""
    try:
        given = function.arguments
        if isinstance(given, str):
            given = msgspec.json.decode(given.strip() or "{}")
        result = toolbox.call(function.name, msgspec.convert(given or {}, Json))
    except (msgspec.DecodeError, UnicodeError) as error:
        result = {"error": f"The arguments are not a JSON object: {error}."}
    except AmpError as error:
        result = {"error": f"{error.message} {error.hint}".strip()}
    return json.dumps(result, ensure_ascii=False)
