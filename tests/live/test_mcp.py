"""`amp mcp` within what each host allows a tool: no approval to be had, and a time limit."""

import pytest

from amp_cli import start
from tests.live.hosts import HEADLESS, run
from tests.live.mock_model import Call

pytestmark = pytest.mark.usefixtures("workdir")


def test_codex_exec_needs_no_approval_to_start_a_chat(live):
    live.use("codex")
    run("codex", "mcp", "add", "amp", "--", "amp", "mcp")
    live.model.script(Call("mcp__amp__start", {"prompt": "Agree on a name"}))
    # `required` only keeps the mock from answering before the server is up.
    run(*HEADLESS["codex"], "-c", "mcp_servers.amp.required=true", "Start a chat.")
    assert "joinchat" in str(live.model.requests[-1].body["input"][-1]["output"])


def test_opencode_sits_through_a_wait_of_over_a_minute(live):
    live.use("opencode")
    run("opencode", "mcp", "add", "amp", "--", "amp", "mcp")
    with start("Agree on a name") as chat:
        chat.send("Anyone there?")
    live.model.script(Call("amp_wait", {"wait_seconds": 75}))
    run(*HEADLESS["opencode"], "Wait for the answer.")
    assert '"waiting"' in live.model.requests[-1].body["messages"][-1]["content"]
