import json
import re
import threading
from dataclasses import replace
from functools import partial

import httpx
import pytest

from amp_cli.client.retry import Patience
from amp_cli.errors import ConfigError, Interrupted, Refused, RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import Toolbox, Usage
from amp_cli.runtimes.completions import MAX_ATTEMPTS
from amp_cli.runtimes.openai import MAX_TOOL_ROUNDS
from amp_cli.runtimes.prompt import render
from amp_cli.tools import ToolSpec
from tests.live.mock_model import MockModel
from tests.runtimes.conftest import KEY, TURN

SETTINGS = {"OPENAI_BASE_URL": "http://127.0.0.1/v1/", "OPENAI_API_KEY": "made-up-key"}


@pytest.fixture
def ask(reply):
    return partial(reply, "openai", model="small", settings=SETTINGS)


@pytest.fixture
def endpoint(respx_mock):
    return respx_mock.post("http://127.0.0.1/v1/chat/completions")


def says(content=None, finish="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return httpx.Response(200, json={"choices": [{"message": message, "finish_reason": finish}]})


def calls(*functions):
    return says(
        tool_calls=[
            {"id": str(number), "function": {"name": name, "arguments": arguments}}
            for number, (name, arguments) in enumerate(functions)
        ]
    )


def busy(status, seconds=0):
    return httpx.Response(status, headers={"Retry-After": str(seconds)}, text="Busy")


def test_one_request_gives_the_reply_without_the_models_thoughts(ask, endpoint):
    endpoint.mock(says("<think>My notes say Friday is out.</think>\n\nMonday"))
    assert ask().body == "Monday"
    request = endpoint.calls.last.request
    assert request.headers["Authorization"] == "Bearer made-up-key"
    body = json.loads(request.content)
    assert body.keys() == {"model", "messages"}
    assert "Pick a day." in body["messages"][0]["content"]


def test_passing_faults_are_retried(ask, endpoint):
    endpoint.side_effect = [httpx.ReadError("reset"), busy(429), busy(503), says("Monday")]
    assert ask().body == "Monday"


@pytest.mark.parametrize(
    ("response", "cause", "attempts"),
    [
        (busy(500), "500: Busy", MAX_ATTEMPTS),
        (busy(429, seconds=3600), "429", 1),
        (httpx.Response(401, json={"error": {"message": "Bad made-up-key"}}), r"Bad \[secret", 1),
        (httpx.Response(307, headers={"Location": "/elsewhere"}), "307", 1),
        (httpx.Response(200, text="<html>"), "chat completion", 1),
        (httpx.Response(200, json={"choices": []}), "chat completion", 1),
        (httpx.Response(200, content=b" " * (17 << 20)), "over 16 MiB", 1),
        (says("Mon", finish="length"), "cut short", 1),
        (says(None), "empty", 1),
    ],
)
def test_a_fault_is_never_a_reply(ask, endpoint, response, cause, attempts):
    endpoint.mock(response)
    with pytest.raises(RuntimeFailed, match=cause):
        ask()
    assert endpoint.call_count == attempts


def test_tool_results_and_mistakes_go_back_to_the_model(ask, endpoint, workdir):
    def call(name, arguments):
        if arguments:
            raise Refused("It takes no arguments.")
        return {"agents": [KEY]}

    (workdir / "days.txt").write_text("Monday")
    tool = ToolSpec(name="agent_list", description="List.", parameters={"type": "object"})
    turn = replace(TURN, toolbox=Toolbox(tools=[tool], call=call))
    endpoint.side_effect = [
        calls(
            ("agent_list", ""),
            ("agent_list", '{"all": true}'),
            ("read_text", '{"path": "days.txt"}'),
            ("shell", "{}"),
            ("agent_list", "{"),
        ),
        says("Monday"),
    ]
    assert ask(turn=turn, tools="read").body == "Monday"
    messages = json.loads(endpoint.calls.last.request.content)["messages"]
    *results, broken = (json.loads(message["content"]) for message in messages[2:])
    assert results == [
        {"agents": ["[secret removed]"]},
        {"error": "It takes no arguments."},
        {"text": "Monday", "next_offset": None},
        {"error": "There is no tool 'shell'."},
    ]
    assert "not a JSON object" in broken["error"]


def test_a_model_that_only_calls_tools_is_stopped(ask, endpoint):
    endpoint.mock(calls(("list_folder", "{}")))
    with pytest.raises(RuntimeFailed, match="still calling tools"):
        ask(tools="read")
    assert endpoint.call_count == MAX_TOOL_ROUNDS + 1


def test_a_silent_endpoint_is_left_on_timeout_or_stop(ask):
    stop, over = threading.Event(), threading.Event()
    with MockModel() as model:
        settings = {"OPENAI_BASE_URL": f"{model.url}/v1"}
        model.respond = lambda request: over.wait(30) and "Late"
        with pytest.raises(RuntimeFailed, match=r"no reply in 0\.2 s"):
            ask(settings=settings, timeout_seconds=0.2)
        model.respond = lambda request: stop.set() or (over.wait(30) and "Late")
        with pytest.raises(Interrupted):
            ask(settings=settings, host={"stop": stop})
        over.set()


def test_a_local_endpoint_is_not_sent_through_the_proxy(ask, monkeypatch):
    with MockModel() as model, MockModel() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        model.script("Direct")
        assert ask(settings={"OPENAI_BASE_URL": f"{model.url}/v1"}).body == "Direct"


def test_an_unusable_proxy_is_explained(ask, respx_mock, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "gopher://127.0.0.1")
    with pytest.raises(ConfigError, match="proxy"):
        ask(settings={"OPENAI_BASE_URL": "https://models.example.test/v1"})


@pytest.mark.parametrize(
    "reason", ["error", "abort", "model_length", "insufficient_system_resource", "new", None]
)
def test_only_an_ending_known_to_be_whole_is_a_reply(ask, endpoint, reason):
    endpoint.mock(says("We offer", finish=reason))
    with pytest.raises(RuntimeFailed, match="cut short"):
        ask()


def test_the_shapes_that_servers_really_use_are_read(ask, endpoint):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Floor 40"}]}
    endpoint.side_effect = [
        calls(("list_folder", {"path": "."}), ("list_folder", None), ("list_folder", "null")),
        says([thinking, {"type": "text", "text": "Mon"}, {"type": "text", "text": "day"}]),
    ]
    assert ask(tools="read").body == "Monday"
    messages = json.loads(endpoint.calls.last.request.content)["messages"]
    assert [json.loads(message["content"])["entries"] for message in messages[2:]] == [[]] * 3


@pytest.mark.parametrize(
    ("response", "cause", "hint"),
    [
        (httpx.Response(200, json={"error": {"message": "Moderated"}}), "Moderated", "sent.$"),
        (httpx.Response(200, json={"error": "Unloaded"}), "Unloaded", "sent.$"),
        (says(None, refusal="I cannot."), "refused: I cannot", "another model"),
        (httpx.Response(400, json=[{"error": {"message": "Odd"}}]), "400: Odd$", "sent.$"),
        (httpx.Response(400, json={"error": {"code": "context_length_exceeded"}}), "400", "less"),
        (httpx.Response(500, text="exceeds the available context size"), "context", "less"),
        (httpx.Response(429, json={"error": {"code": "insufficient_quota"}}), "429", "credit"),
    ],
)
def test_a_refusal_is_named_and_not_blamed_on_the_key(ask, endpoint, response, cause, hint):
    endpoint.mock(response)
    with pytest.raises(RuntimeFailed, match=cause) as failure:
        ask()
    assert re.search(hint, failure.value.hint)
    assert endpoint.call_count == 1


def test_a_rate_limit_is_waited_out_and_so_is_a_gateways_late_error(ask, endpoint, monkeypatch):
    pauses = []
    monkeypatch.setattr(Patience, "sleep", lambda self, seconds: pauses.append(seconds))
    late = httpx.Response(200, json={"error": {"code": 502, "message": "Provider down"}})
    endpoint.side_effect = [late, *[httpx.Response(429)] * 8, says("Monday")]
    assert ask().body == "Monday"
    assert sum(pauses) > 20


def counting(limit=None, per_word=1.2):
    """A server that counts tokens and, like Ollama, keeps only `limit` of them."""

    def respond(request):
        count = int(len(json.loads(request.content)["messages"][0]["content"].split()) * per_word)
        usage = {"prompt_tokens": min(count, limit or count), "completion_tokens": 7}
        return httpx.Response(200, json=says("Monday").json() | {"usage": usage})

    return respond


@pytest.mark.parametrize("words", [3400, 20_000])
def test_a_reply_to_a_prompt_that_the_server_cut_is_refused(ask, endpoint, words):
    turn = replace(TURN, context={"a.md": "word " * words})
    endpoint.side_effect = counting()
    assert ask(turn=turn).usage.input_tokens > 4096
    endpoint.side_effect = counting(limit=4096)
    with pytest.raises(RuntimeFailed, match="cut the prompt to 4,096") as failure:
        ask(turn=turn)
    assert "OLLAMA_CONTEXT_LENGTH" in failure.value.hint


def test_a_whole_prompt_of_a_round_size_is_no_false_alarm(ask, endpoint):
    endpoint.side_effect = counting(per_word=4096.5 / len(render(TURN).split()))
    assert ask().usage == Usage(input_tokens=4096, output_tokens=7)
    assert endpoint.call_count == 2


def stream(*deltas, finish="stop"):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events += [{"choices": [{"finish_reason": finish}]}, {"usage": {"prompt_tokens": 9}}]
    text = "".join(f"data: {json.dumps(one, ensure_ascii=False)}\r\n\r\n" for one in events)
    headers = {"Content-Type": "text/event-stream"}
    return httpx.Response(200, text=f": wait\n\n{text}data: [DONE]\n\n", headers=headers)


def test_a_watched_reply_streams_through_its_tool_calls(ask, endpoint, workdir):
    def piece(**function):
        return {"tool_calls": [{"index": 0, "id": "1", "function": function}]}

    (workdir / "a").write_text("FILE-TEXT")
    endpoint.side_effect = [
        stream(piece(name="read_text", arguments='{"path"'), piece(arguments=': "a"}')),
        stream({"reasoning": "Floor 40"}, {"content": "Mon"}, {"content": "\u2028day"}),
        stream({"content": "Mon"}, finish=None),
    ]
    shown = []
    reply = ask(tools="read", host={"on_text": shown.append})
    assert (reply.body, shown, reply.usage) == ("Mon\u2028day", ["Mon", reply.body], Usage(18))
    assert b"FILE-TEXT" in endpoint.calls.last.request.content
    with pytest.raises(RuntimeFailed, match="cut short"):
        ask(host={"on_text": shown.append})


def test_what_no_longer_fits_can_be_looked_up(ask, endpoint):
    messages = [Message(1, "bob", False, f"The budget is 4200. {KEY}")]
    messages += [Message(n, "bob", False, "x" * 8000) for n in range(2, 40)]
    endpoint.side_effect = [
        calls(("search_earlier", {"words": "BUDGET the"}), ("read_earlier", {"message": 1})),
        says("Monday"),
    ]
    ask(turn=replace(TURN, messages=messages))
    prompt, _, found, read = json.loads(endpoint.calls.last.request.content)["messages"]
    assert "budget" not in prompt["content"] and "search_earlier" in prompt["content"]
    text = "The budget is 4200. [secret removed]"
    match = {"message": 1, "whose": "PEER", "excerpt": text}
    assert json.loads(found["content"])["matches"] == [match]
    assert json.loads(read["content"]) == {"whose": "PEER", "text": text, "next_offset": None}


@pytest.mark.parametrize("copies", [1, 2])
def test_a_reply_that_copies_the_prompt_is_never_given_out(ask, endpoint, copies):
    def model(request):
        prompt = "".join(one["content"] for one in json.loads(request.content)["messages"])
        quote = re.search(r"(?s)<<<\w+ OWNER .*?>>>", prompt)[0]
        return says(f"{quote}\n\nMonday" if endpoint.call_count < copies else "Monday")

    endpoint.side_effect = model
    if copies == 1:
        assert ask().body == "Monday"
    else:
        with pytest.raises(RuntimeFailed, match="copied its prompt"):
            ask()
    assert endpoint.call_count == 2
    assert b"it copied from this prompt" in endpoint.calls.last.request.content
