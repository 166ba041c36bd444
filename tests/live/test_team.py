"""The Researcher and Editor example, through each real runtime, against the mock model."""

import json
import re
import subprocess

import pytest

from tests.live.harness import RUNTIMES
from tests.live.mock_model import Call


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
