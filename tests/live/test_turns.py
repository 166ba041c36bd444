"""Turn after turn on the real programs: what a model is sent, and what counts as its answer."""

import base64
import json
import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from amp_cli.errors import RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import Host, Image, RuntimeSpec, Turn, load
from tests.live.harness import CLIS, MODELS, RUNTIMES
from tests.live.mock_model import Call, Cut
from tests.runtimes.conftest import is_gone, until

each_runtime = pytest.mark.parametrize("name", RUNTIMES)

CONTEXT = "".join(f"Line {number} of the orders API.\n" for number in range(750))
ONE_PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


def turn(*bodies, **fields):
    messages = [Message(n, "x", n % 2 == 1, body) for n, body in enumerate(bodies, 1)]
    return Turn(prompt="Pick a day.", role="creator", me="ann", messages=messages, **fields)


@pytest.fixture
def session(live, workdir):
    def session(name, tools="none", **host):
        live.use(name)
        spec = RuntimeSpec(name=name, model=MODELS[name], tools=tools, timeout_seconds=120)
        return load(spec, Host(workdir=workdir, settings=os.environ, **host))

    return session


@each_runtime
def test_a_reply_streams_says_what_it_took_and_repeats_the_last_request(live, session, name):
    shown, said = [], []
    runtime = session(name, on_text=shown.append)
    for body in ("Monday?", "Tuesday?", "Friday?"):
        live.model.script(body)
        next_turn = turn(*said, context={"api.md": CONTEXT}, status=f"Turn {len(said)}.")
        runtime.prepare(next_turn)
        reply = runtime.reply(next_turn)
        assert reply.body == shown[-1] == body
        assert (reply.usage.cached_tokens, reply.usage.output_tokens) == (40, 7)
        said += [body, "Busy."]
    first, second, third = live.model.requests
    assert len(first.prompt) < len(CONTEXT) + 8_000  # so it holds no coding instructions
    assert second.repeats(first) >= 0.9 <= third.repeats(second)


@each_runtime
def test_a_rejected_draft_and_another_chat_are_not_remembered(live, session, name):
    live.model.script("REJECTED", "FIRST-CHAT", "Hello.")
    runtime = session(name)
    runtime.reply(turn())
    runtime.reply(turn(notes=["Try again."]))
    assert "REJECTED" not in live.model.requests[-1].text
    session(name).reply(replace(turn(), me="bob"))
    assert "FIRST-CHAT" not in live.model.requests[-1].text


@each_runtime
@pytest.mark.parametrize("why", ["length", "filter", "dropped"])
def test_a_piece_is_never_the_reply(live, session, name, why):
    def respond(request):
        return "half." if "The first" in request.text else "The first half."

    live.model.script(Cut("The first ", why))
    live.model.respond = respond  # a CLI may ask the model to go on, or to start again
    try:
        assert session(name).reply(turn()).body == "The first half."
    except RuntimeFailed as error:
        assert "Nothing was sent" in error.hint


@each_runtime
def test_reasoning_and_half_a_character_are_left_out(live, session, name):
    live.model.script("Our floor is 40.\n</think>\nI offer 70.", "Party \ud83c time")
    runtime = session(name)
    assert runtime.reply(turn()).body.strip() == "I offer 70."
    if name != "codex":  # which drops the event, as it is not UTF-8
        assert runtime.reply(turn("I offer 70.", "Yes.")).body.encode().startswith(b"Party")


@each_runtime
def test_an_image_reaches_the_model_on_any_turn(live, session, workdir, name):
    (workdir / "dot.png").write_bytes(base64.b64decode(ONE_PIXEL))
    image = Image(2, "dot.png", "image/png", workdir / "dot.png")
    runtime = session(name)
    live.model.script("Show me.")
    runtime.reply(turn())
    for session_ in (runtime, session(name)):
        session_.reply(turn("Show me.", "Here.", images=[image]))
        assert ONE_PIXEL in live.model.requests[-1].text


@each_runtime
def test_a_page_of_chinese_arrives_whole(live, session, workdir, name):
    lines = [f"第{number}行：订单接口返回一页条目，每个条目都有编号。" for number in range(400)]
    (workdir / "zh.txt").write_text("\n".join(lines), "utf-8")
    live.model.script(
        *(Call("read_text", {"path": "zh.txt", "offset": n}) for n in range(0, 12_000, 2_500))
    )
    session(name, "read").reply(turn())
    seen = live.model.requests[-1].text
    assert [line for line in lines if line not in seen] == []


@each_runtime
def test_what_no_longer_fits_can_be_looked_up(live, session, name):
    bodies = ["Hello.", "The budget is 4200.", *(f"Filler {n}." for n in range(300))]
    live.model.script(Call("search_earlier", {"words": "budget"}))
    session(name).reply(turn(*bodies))
    first, second = live.model.requests
    assert "4200" not in first.text
    assert "The budget is 4200." in second.text


@pytest.mark.parametrize("tools", ["none", "full"])
def test_gemini_logs_in_as_its_variables_say(live, session, monkeypatch, tools):
    live.write(".gemini/settings.json", {})
    monkeypatch.delenv("GEMINI_API_KEY")
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_API_KEY", "made-up-vertex-key")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", live.model.url)
    live.model.script("Hello.")
    assert session("gemini", tools).reply(turn()).body == "Hello."
    assert "publishers/google" in live.model.requests[-1].path


@pytest.mark.parametrize("name", CLIS)
def test_nothing_outlives_an_amp_that_is_killed(live, name):
    live.model.script("Monday?")
    command = [sys.executable, "-m", "amp_cli", "startchat", "Pick a day.", "--json"]
    command += [*live.use(name), "--tools", "read"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as amp:
        try:
            assert any(json.loads(line).get("body") == "Monday?" for line in amp.stdout)
            children = psutil.Process(amp.pid).children(recursive=True)
        finally:
            amp.kill()
    assert len(children) >= 3  # the CLI, its MCP server, and what ends them
    until(lambda: all(is_gone(child.pid) for child in children))
