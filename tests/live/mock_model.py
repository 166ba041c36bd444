"""A scripted model that speaks the four APIs which the runtimes use.

    with MockModel() as model:
        model.script(Call("agent_list", {}), "There are two agents.")

Each request takes the next step: a string is said, a `Call` is a tool call, a `Cut` is a reply that
the provider ends early, an integer is that HTTP status.
When the steps run out, `model.respond(request)` decides.
"""

import json
import os
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, compress, count

_READ_IN_ORDER = (
    *("tools", "system", "instructions", "systemInstruction"),
    *("messages", "input", "contents"),
)


@dataclass(frozen=True)
class Call:
    """A tool call. An MCP tool goes by its bare name, whatever prefix the runtime gave it."""

    name: str
    arguments: dict | str = field(default_factory=dict)  # text, for Codex's free-form tools
    remark: str = ""  # said before the call


@dataclass(frozen=True)
class Cut:
    """Text that stops for `why`: "length", "filter", or "dropped" for a stream that just ends."""

    text: str
    why: str = "length"


@dataclass(frozen=True)
class Request:
    """What a runtime sent to the model."""

    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """Every string in the request: prompts, tool descriptions and tool results."""
        return "\n".join(_strings(self.body))

    @property
    def tools(self):
        """The names of the tools on offer. One in a Codex namespace is `namespace.name`."""
        offered = list(self.body.get("tools") or [])
        for item in self.body.get("input") or []:
            offered += item.get("tools") or []
        return list(_tool_names(offered))

    @property
    def prompt(self):
        """All that the model reads, in the order in which providers cache it."""
        return "".join(text for text, _ in _blocks(self.body))

    def repeats(self, earlier):
        """Return the share of this request that a provider could take from `earlier`'s cache.

        Anthropic matches only up to the end of a block that was marked for caching. OpenAI looks
        only under the same `prompt_cache_key`. Otherwise any common start counts.
        """
        if self.body.get("prompt_cache_key") != earlier.body.get("prompt_cache_key"):
            return 0
        same = len(os.path.commonprefix([self.prompt, earlier.prompt]))  # noqa: RUF071 (text)
        if "/v1/messages" in self.path:
            texts, marked = zip(*_blocks(earlier.body), strict=True)
            ends = compress(accumulate(map(len, texts)), marked)
            same = max((end for end in ends if end <= same), default=0)
        return same / len(self.prompt)

    def full_name(self, name):
        """Return the name under which a tool is offered, or `name` if it is not."""
        endings = (f"_{name}", f".{name}")
        prefixed = (tool for tool in self.tools if tool.endswith(endings))
        return name if name in self.tools else next(prefixed, name)


class MockModel:
    """The server. `requests` records everything that reached it."""

    def __init__(self):
        self.requests = []
        self.respond = lambda request: "Nothing more is scripted."
        self._steps = deque()
        self._ids = count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self._server.handle_error = _ignore_hang_ups(self._server.handle_error)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        """Queue steps, one for each coming request."""
        self._steps.extend(steps)

    @property
    def seen(self):
        """All the text that has reached the model."""
        return "\n".join(request.text for request in self.requests)

    def answer(self, request):
        """Return an HTTP status and either a JSON object or a list of stream events."""
        speak = next((api for route, api in _APIS.items() if route in request.path), None)
        if speak is None or "count_tokens" in request.path:
            return 404, {"error": {"message": "The mock model has no such route."}}
        self.requests.append(request)
        step = self._steps.popleft() if self._steps else self.respond(request)
        if isinstance(step, int):
            return step, {"error": {"code": step, "message": f"The mock model says {step}."}}
        if isinstance(step, Cut):
            return 200, speak(request, f"id{next(self._ids)}", step.text, None, step.why)
        if isinstance(step, str):
            return 200, speak(request, f"id{next(self._ids)}", step, None)
        call = Call(request.full_name(step.name), step.arguments)
        return 200, speak(request, f"id{next(self._ids)}", step.remark, call)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, answer = self.server.model.answer(Request(self.path, headers, body))
        streamed = isinstance(answer, list)
        data = ("".join(map(_frame, answer)) if streamed else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


def _ignore_hang_ups(report):
    def handle(*args):
        if not isinstance(sys.exception(), ConnectionError):
            report(*args)

    return handle


def _frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _blocks(body):
    """Yield the text of each block of a request, and whether it is marked for caching."""
    for part in filter(None, map(body.get, _READ_IN_ORDER)):
        for item in part if isinstance(part, list) else [part]:
            content = item.get("content", item) if isinstance(item, dict) else item
            for block in content if isinstance(content, list) else [content]:
                if isinstance(block, dict):
                    plain = {key: value for key, value in block.items() if key != "cache_control"}
                    yield block.get("text") or json.dumps(plain), plain != block
                elif block:
                    yield block, False


def _tool_names(tools, prefix=""):
    for tool in tools:
        if "functionDeclarations" in tool:
            yield from _tool_names(tool["functionDeclarations"])
        elif "tools" in tool:
            yield from _tool_names(tool["tools"], f"{tool['name']}.")
        elif name := tool.get("function", tool).get("name") or tool.get("type"):
            yield prefix + name


def _anthropic(request, id, text, call, cut=None):
    blocks = []
    if text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": text}))
    if call:
        start = {"type": "tool_use", "id": id, "name": call.name, "input": {}}
        arguments = json.dumps(call.arguments)
        blocks.append((start, {"type": "input_json_delta", "partial_json": arguments}))
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7}
    message = {"id": id, "role": "assistant", "model": request.body["model"], "content": []}
    events = [{"type": "message_start", "message": {**message, "type": "message", "usage": usage}}]
    for index, (start, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    if cut == "dropped":
        return events[:-1]
    reasons = {None: "end_turn", "length": "max_tokens", "filter": "refusal"}
    stop = {"stop_reason": "tool_use" if call else reasons[cut]}
    events.append({"type": "message_delta", "delta": stop, "usage": usage})
    return [*events, {"type": "message_stop"}]


def _responses(request, id, text, call, cut=None):
    items = []
    if text:
        content = [{"type": "output_text", "text": text}]
        items.append({"type": "message", "id": id, "role": "assistant", "content": content})
    if call and "functions.exec" in request.tools and call.name not in request.tools:
        call = Call("functions.exec", _as_javascript(call))
    if call:
        namespace, _, name = call.name.rpartition(".")
        item = {"call_id": id, "name": name} | ({"namespace": namespace} if namespace else {})
        if isinstance(call.arguments, str):
            items.append(item | {"type": "custom_tool_call", "input": call.arguments})
        else:
            items.append(item | {"type": "function_call", "arguments": json.dumps(call.arguments)})
    events = [{"type": "response.created", "response": {"id": id}}]
    if text:
        events.append({"type": "response.output_item.added", "item": items[0] | {"content": []}})
        events.append({"type": "response.output_text.delta", "delta": text})
    events += ({"type": "response.output_item.done", "item": item} for item in items)
    if cut == "dropped":
        return events
    if cut:
        why = {"reason": "max_output_tokens" if cut == "length" else "content_filter"}
        return [*events, {"type": "response.incomplete", "response": {"incomplete_details": why}}]
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    usage["input_tokens_details"] = {"cached_tokens": 40}
    return [*events, {"type": "response.completed", "response": {"id": id, "usage": usage}}]


def _as_javascript(call):
    """Codex's own models reach every tool through a script."""
    return (
        f"const tool = ALL_TOOLS.find(tool => tool.name.endsWith({json.dumps(call.name)}));"
        f"text(tool ? await tools[tool.name]({json.dumps(call.arguments)}) : 'no such tool');"
    )


def _chat_completions(request, id, text, call, cut=None):
    message = {"role": "assistant", "content": text}
    if call:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message["tool_calls"] = [{"index": 0, "id": id, "type": "function", "function": function}]
    reasons = {None: "stop", "length": "length", "filter": "content_filter", "dropped": None}
    choice = {"index": 0, "finish_reason": "tool_calls" if call else reasons[cut]}
    # The openai runtime judges by this count whether its prompt was read whole.
    usage = {"prompt_tokens": len(request.text) // 4, "completion_tokens": 7}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    if request.body.get("stream"):
        return [{"id": id, "choices": [choice | {"delta": message}], "usage": usage}]
    return {"id": id, "choices": [choice | {"message": message}], "usage": usage}


def _gemini(request, id, text, call, cut=None):
    parts = [{"text": text}] if text else []
    if call:
        parts.append({"functionCall": {"name": call.name, "args": call.arguments}})
    reason = {None: "STOP", "length": "MAX_TOKENS", "filter": "SAFETY", "dropped": None}[cut]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 7}
    return [{"candidates": [candidate], "usageMetadata": usage}]


_APIS = {
    "/v1/messages": _anthropic,
    "/v1/responses": _responses,
    "/v1/chat/completions": _chat_completions,
    ":streamGenerateContent": _gemini,
}
