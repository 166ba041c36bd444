"""The Researcher and Editor example, through each real runtime, against the mock model."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.live.harness import RUNTIMES
from tests.live.mock_model import Call
from tests.live.test_turns import ONE_PIXEL
from tests.team.neighbour import Neighbour


def hire(name):
    return Call("agent_create", {"name": name, "display_name": name.title(), "prompt": "Help."})


def amp(*arguments):
    done = subprocess.run(
        ["amp-chat", "team", *arguments], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_researcher_compares_and_editor_writes_it_up(live, runtime):
    steps = {
        "coordinator": [
            hire("researcher"),
            hire("editor"),
            Call("archive", {"name": "coordinator"}),
            Call("message_agent", {"to": "researcher", "text": "Compare A and B."}),
            "Researcher is on it.",
            Call("message_agent", {"to": "editor", "text": "Write up that A is faster."}),
            "Editor is on it.",
            "The write-up says: choose A.",
        ],
        "researcher": ["A is faster."],
        "editor": [Call("channel_read", {"channel": "researcher"}), "Choose A."],
    }
    last_seen = {}

    def respond(request):
        name = re.search(r"You are the agent named ([a-z]+)", request.text)[1]
        last_seen[name] = request.text
        return steps[name].pop(0)

    live.model.respond = respond
    amp("init", *live.use(runtime))
    wish = "Get Researcher to compare these two libraries and Editor to write it up"
    events = [json.loads(line) for line in amp("say", "coordinator", wish, "--json").splitlines()]

    def said(channel):
        return [(event["author"], event["text"]) for event in events if event["channel"] == channel]

    assert said("researcher") == [
        ("Coordinator", "Compare A and B."),
        ("Researcher", "A is faster."),
    ]
    assert said("editor")[-1] == ("Editor", "Choose A.")
    assert said("coordinator")[-1] == ("Coordinator", "The write-up says: choose A.")
    assert "Compare A and B." in last_seen["editor"]  # it can know that only from channel_read
    assert "Choose A." in last_seen["coordinator"]
    assert "cannot be archived" in live.model.seen
    threads = json.loads(amp("read", "coordinator", "--json"))["threads"]
    assert [(t["name"], t["archived"]) for t in threads] == [
        ("→ Researcher", True),
        ("→ Editor", True),
    ]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_agent_sees_its_files_and_asks_a_contact(live, workdir, runtime):
    Path("dot.png").write_bytes(base64.b64decode(ONE_PIXEL))
    Path("build.log").write_text("fine\n" * 50_000 + "error 7731\n")
    live.model.script(
        Call("search_attachments", {"text": "error"}),
        Call("ask_contact", {"to": "grace", "text": "Why?", "attach": ["build.log"]}),
        "Asked.",
        "It is the port.",
    )
    amp("init", *live.use(runtime))
    with Neighbour(workdir).listen() as grace:
        amp("tool", "agent_update", '{"name": "coordinator", "contacts": ["grace"]}')
        printed = amp("say", "coordinator", "Why?", "--attach", "dot.png", "--attach", "build.log")
    assert "It is the port." in printed and grace.asked[0].attachments[0].size > 250_000
    assert ONE_PIXEL in live.model.seen and "error 7731" in live.model.seen
    final = live.model.requests[-1]
    assert "Port 8443." in final.text and not any("agent_create" in one for one in final.tools)
