import json
import threading
from dataclasses import replace
from functools import partial

import httpx
import pytest

from amp_cli.errors import ConfigError, Interrupted, Refused, RuntimeFailed
from amp_cli.runtimes import Toolbox
from amp_cli.runtimes.completions import MAX_ATTEMPTS
from amp_cli.runtimes.openai import MAX_TOOL_ROUNDS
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
    turn = replace(TURN, toolbox=Toolbox(tools=[tool], call=call, mcp_command=[]))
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
