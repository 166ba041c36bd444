"""Whole chats between two `amp` processes, with real runtimes composing."""

import json
import os
import shutil
import subprocess
import sys
import time

import httpx
import pytest

from tests.live.harness import RUNTIMES

AMP = [sys.executable, "-m", "amp_cli"]


def chat(start_options, join_options):
    """Run both sides to the end. Returns their exit statuses and the messages."""
    command = [*AMP, "startchat", "Suggest a day for our meeting.", "--json", *start_options]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as creator:
        try:
            token = json.loads(creator.stdout.readline())["token"]
            joiner = subprocess.run(
                [*AMP, "joinchat", token, "--json", *join_options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=240,
            )
            creator.communicate(timeout=30)
        finally:
            creator.kill()
    events = [json.loads(line) for line in joiner.stdout.splitlines()]
    bodies = [event["body"] for event in events if event["event"] == "message"]
    return (creator.returncode, joiner.returncode), bodies, token


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_two_turns_each_and_a_close(live, runtime, monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")  # as when a coding agent is the one running amp
    options = live.use(runtime)
    live.model.script("Monday?", "周二 suits @me better.", "Tuesday at 10?", "Agreed.\n[[done]]")
    statuses, bodies, token = chat(options, options)
    assert statuses == (0, 0)
    assert bodies == ["Monday?", "周二 suits @me better.", "Tuesday at 10?", "Agreed."]
    assert all(body in live.model.requests[-1].text for body in bodies[:3])
    assert token not in live.model.seen


@pytest.fixture
def local_model(live, monkeypatch):
    gguf = os.environ.get("AMP_TEST_GGUF")
    if not gguf or not shutil.which("llama-server"):
        pytest.skip("needs llama-server on PATH and a model file in AMP_TEST_GGUF")
    url = "http://127.0.0.1:8080"  # the namespace is ours alone
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
    monkeypatch.delenv("OPENAI_API_KEY")
    command = ["llama-server", "-m", gguf, "--host", "127.0.0.1", "--port", "8080", "-c", "4096"]
    # A tiny model may ramble for ever; the grammar holds it to one sentence.
    command += ["--seed", "1", "--grammar", "root ::= [A-Z] [a-zA-Z0-9 ,']{10,100} [.?]"]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None and not _is_ready(url):
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _is_ready(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


def test_a_local_model_chats_up_to_the_turn_cap(local_model):
    options = ["--runtime", "openai", "--model", "local"]
    statuses, bodies, _ = chat([*options, "--max-turns", "4"], options)
    print(*bodies, sep="\n")
    assert statuses == (3, 3)
    assert len(bodies) == 4
