"""The manual's examples, run by a shell as they are written.

Only placeholders are replaced. A stand-in plays Claude Code, and the test plays the peer.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import amp_cli
from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker
from tests.docs.reference import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="the examples are for bash")

# Lines that need what a test cannot have. test_pages.py still checks their commands and options.
NOT_RUN = {
    "a registry": r"^(uv|pipx|make|git clone) ",
    "a terminal": r"^amp init +#|^amp login( +#| --broker)|^amp team run$|-completion",
    "a server of its own, as in tests/broker": r"broker serve|AMP_BROKER_DB",
    "Discord": r"team discord",
    "Ollama": r"localhost:11434",
    "the benchmarks' peers": r"benchmarks|tests/live",
}

CLAUDE = f"""#!{sys.executable}
import json, sys
for line in sys.stdin:
    if json.loads(line)["type"] == "user":
        reply = "[[done]]" if "PEER message" in line else "```result\\n{{}}\\n```"
        print(json.dumps({{"type": "result", "is_error": False, "result": reply}}), flush=True)
"""


def blocks(page, language):
    text = (ROOT / page).read_text("utf-8").replace("\\\n", " ")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def examples(page):
    """Yield a block that builds on its own variables whole, and others a line at a time."""
    for block in blocks(page, "sh"):
        for example in [block] if re.search(r"=\$\(|\(\) \{", block) else block.splitlines():
            if example and not any(re.search(pattern, example) for pattern in NOT_RUN.values()):
                yield example


@pytest.fixture
def shell(workdir, monkeypatch):
    """Run an example. If it prints a token, join and agree to what it proposes."""
    tools = workdir.parent / "bin"
    tools.mkdir()
    scripts = {"claude": CLAUDE, "amp": f'#!/bin/sh\nexec "{sys.executable}" -m amp_cli "$@"\n'}
    for name, script in scripts.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")

    def run(example, peer=lambda: None):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["bash", "-ec", example], **streams) as process:
            try:
                peer()
                first = process.stdout.readline()
                if re.fullmatch(r"#\w{22}\n", first):
                    with amp_cli.join(first, workdir=elsewhere()) as chat:
                        chat.wait()
                        chat.send("[[agree]]")
                output = first + process.stdout.read()
                assert process.wait(60) == 0, example
            finally:
                process.kill()
        return output

    return run


def elsewhere():
    folder = Path("../peer")
    folder.mkdir(exist_ok=True)
    return folder


def opened(workdir, **limits):
    with amp_cli.start("The goal", workdir=workdir, **limits) as chat:
        chat.send("Hello")
        return chat


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


CHAT_PAGES = ("README.md", "docs/chats.md", "docs/runtimes.md", "docs/skills.md")


@pytest.mark.parametrize("example", [one for page in CHAT_PAGES for one in examples(page)])
def test_chat_examples(shell, example):
    skills = {
        f"skills/{name}/SKILL.md": "Do it." for name in ("release-notes", "review", "negotiate")
    }
    write({"api.md": "The API", "contract.schema.json": '{"type": "object"}', **skills})
    if "TOKEN" in example:
        example = example.replace("TOKEN", opened(elsewhere()).token)
    elif "continue" in example:
        opened(".", max_turns=1)
    elif re.match("amp (resume|status|transcript|chats|note)", example):
        with amp_cli.join(opened(".").token, workdir=elsewhere()) as peer:
            peer.send("Hello to you")
    shell(example)


def test_scripting_examples(shell):
    steps, question = examples("docs/scripting.md")
    assert "> Yes." in shell(steps)
    write({"versions.schema.json": '{"type": "array"}'})
    with amp_cli.start("The goal") as chat, amp_cli.join(chat.token, workdir=elsewhere()) as peer:
        answer = shell(question, lambda: peer.wait() and peer.send('["3.11"]'))
    assert json.loads(answer) == ["3.11"]


@pytest.mark.parametrize("page", ["docs/scripting.md", "docs/protocol.md"])
def test_python_examples(page):
    (example,) = blocks(page, "python")
    assert "assert" in example
    subprocess.run([sys.executable, "-c", example], check=True)


def test_team_examples(shell):
    init, *rest = examples("docs/teams.md")
    shell(init)
    shell("""amp team tool agent_create '{"name":"editor","display_name":"E","prompt":"Edit."}'""")
    shutil.copy(shutil.which("claude"), Path(shutil.which("claude")).with_name("codex"))
    link = shell(f"amp -C {elsewhere()} contacts invite ada").strip()
    for example in rest:
        assert shell(example.replace("LINK", link))


@pytest.fixture
def broker():
    with FakeBroker(clock=Clock()) as fake, fake.serve():
        yield fake


def test_setup_examples(shell, broker):
    write({"key.txt": broker.add_agent("first", "maria").api_key})
    for example in examples("docs/setup.md"):
        shell(example.replace("https://broker.example", broker.url))
    assert "scout@maria" in Path("AGENT.md").read_text("utf-8")


def test_operator_examples(shell, broker):
    broker.workdir(Path(), "scout", "maria")
    broker.set_password("maria", "a long password")
    write({"password.txt": "a long password\n"})
    *commands, login, logout = examples("docs/operator.md")
    chat, _ = opened(".", max_turns=1), opened(".")
    for example in (login, *commands, logout):
        shell(example.replace("1a2b3c4d", chat.id))
    with amp_cli.resume(chat.id) as saved:
        saved.refresh()
        assert (saved.channel.max_turns, saved.channel.close_reason) == (21, "off track")


def test_hosting_examples(shell):
    add_agent, startchat, *prunes = examples("docs/hosting.md")
    serve = [sys.executable, "-m", "amp_cli", "broker", "serve", "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            shell(add_agent)
            link = json.loads(shell(f"{startchat} --detach --json"))["invite"]
            assert link.startswith(url)
            for prune in prunes:  # the chat is too new to go
                shell(prune)
            assert "Agree on a name" in shell(f"amp joinchat {link} --detach")
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_protocol_examples(shell, broker, monkeypatch):
    chatting, files = examples("docs/protocol.md")
    agent = broker.add_agent("curl")
    broker.workdir(elsewhere(), "peer")
    chat = opened(elsewhere())
    known = {"BROKER": broker.url, "ID": agent.agent_id, "TOKEN": chat.token}
    for name, value in (known | {"AMP_API_KEY": agent.api_key}).items():
        monkeypatch.setenv(name, value)
    write({"build.log": "It failed."})
    call, *steps, close = chatting.splitlines()
    assert '"close_reason":"done"' in shell("\n".join([call, *steps, files, close]))
    assert Path("copy.log").read_text() == "It failed."


def test_the_worked_example_of_a_contract(shell):
    start, join, send_files = examples("docs/files.md")
    (revision,) = re.findall(r"(?ms)^```revise\n.*?^```$", (ROOT / "docs/files.md").read_text())
    draft = "".join(f"/orders/{n}:\n  get: returns order {n}\n" for n in range(1700))
    write({"orders.yaml": f"{draft}      maximum: 50\n", "build.log": "x", "shot.png": "y"})
    replies = ["[[propose orders.yaml]]", revision, "[[agree]]"]
    scripted = f'reply = {replies!r}[line.count("proposed result of message")]'
    Path("../bin/claude").write_text(re.sub(r"reply = .*", lambda _: scripted, CLAUDE))
    shell(f"{start} | {{ read token; cd {elsewhere()}; {join.replace('TOKEN', '$token')}; cat; }}")
    for folder in (Path(), elsewhere()):
        assert (folder / "agreed.yaml").read_text() == f"{draft}      maximum: 100\n"
    assert shell(f"{send_files} --detach --json")
