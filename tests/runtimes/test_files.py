import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from amp_cli.errors import Refused
from amp_cli.runtimes import Host
from amp_cli.runtimes.files import MAX_FILE_BYTES, MAX_MATCHES, TOOLS, Files
from amp_cli.tools import MAX_RESULT_BYTES, Toolbox
from amp_cli.tools.port import ToolPort
from tests.runtimes.conftest import KEY

PRIVATE = [
    ".env",
    "app/.ENV.local",
    "app/prod.env",
    ".amp/chats.db",
    ".agent-mailer/config.toml",
    ".amp-team/credentials.json",
    ".git/config",
]

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs symlinks and named pipes")


@pytest.fixture
def files(workdir):
    for name in [*PRIVATE, "../outside.txt", "app/main.py"]:
        (workdir / name).parent.mkdir(exist_ok=True)
        (workdir / name).write_text("first\nNeedle\n")
    for name, target in {"env": ".env", "state": ".amp", "up": "..", "loop": "loop"}.items():
        (workdir / name).symlink_to(target)
    return Files(workdir.resolve(), ["hunter2-long"])


def test_ordinary_files_can_be_listed_read_and_searched(files, workdir):
    assert files.call("list_folder", {})["entries"] == ["app/", "loop"]
    assert files.call("list_folder", {"path": "app"})["entries"] == ["main.py"]
    for path in ("app/main.py", str(workdir.resolve() / "app/main.py")):
        assert files.call("read_text", {"path": path})["text"] == "first\nNeedle\n"
    assert files.call("search_text", {"text": "needle"})["matches"] == [
        {"path": "app/main.py", "line": 2, "text": "Needle"}
    ]
    assert files.call("search_text", {"text": "needle", "name": "*.md"})["matches"] == []


@pytest.mark.parametrize("tool", ["list_folder", "read_text", "search_text"])
def test_private_and_outside_paths_are_refused(files, workdir, tool):
    indirect = ["env", "state", "state/chats.db", "up/outside.txt", "up/../x", "app/../.env"]
    for path in [*PRIVATE, *indirect, "..", "../missing", str(workdir.parent / "outside.txt")]:
        with pytest.raises(Refused, match="private, or outside"):
            files.call(tool, {"path": path, "text": "needle"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_secrets_in_ordinary_files_cannot_be_had_even_in_pieces(files, workdir, encoding):
    (workdir / "AGENT.md").write_text(f"é {KEY} hunter2-long", encoding)
    read = files.call("read_text", {"path": "AGENT.md"})
    assert read["text"] == "é [secret removed] [secret removed]"
    assert "7a" not in files.call("read_text", {"path": "AGENT.md", "offset": 8})["text"]
    for guess in ("amk_7", "hunter2"):
        assert files.call("search_text", {"text": guess})["matches"] == []


def test_a_workdir_that_is_the_home_folder_hides_the_logins_in_it():
    home = Path.home()
    for name in (".config/tool/hosts.yml", "amp/logins.json", "Library/x", "code/.gitignore"):
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text("needle")
    found = Files.of(Host(workdir=home)).call("search_text", {"text": "needle"})
    assert [match["path"] for match in found["matches"]] == ["code/.gitignore"]
    inside = Files.of(Host(workdir=home / ".config/tool"))
    assert inside.call("read_text", {"path": "hosts.yml"})["text"] == "needle"


@pytest.mark.parametrize("row", ["row\n", "row " + "汉字" * 40 + "\n", 'row"\\\t\x01\n'])
def test_long_answers_come_in_pages_that_every_host_passes(files, workdir, row):
    (workdir / "long.txt").write_text(row * 5000, "utf-8")
    text, offset = "", 0
    while offset is not None:
        page = files.call("read_text", {"path": "long.txt", "offset": offset})
        assert len(json.dumps(page, ensure_ascii=False).encode()) < MAX_RESULT_BYTES + 100
        text, offset = text + page["text"], page["next_offset"]
    assert text == row * 5000
    found = files.call("search_text", {"text": "row"})
    assert found["more"] and 20 < len(found["matches"]) <= MAX_MATCHES
    assert len(json.dumps(found, ensure_ascii=False).encode()) < MAX_RESULT_BYTES + 100


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "No such file"),
        ("loop", "Cannot read"),
        ("app", "not a file"),
        ("pipe", "not a file"),
        ("image", "not text"),
        ("huge", "over the limit"),
        ("a\0b", "Bad arguments"),
        (["a"], "Bad arguments"),
    ],
)
def test_what_cannot_be_read_says_why(files, workdir, path, cause):
    os.mkfifo(workdir / "pipe")
    (workdir / "image").write_bytes(b"\x89PNG\0\0\0")
    (workdir / "huge").write_bytes(b"x" * (MAX_FILE_BYTES + 1))
    with pytest.raises(Refused, match=cause):
        files.call("read_text", {"path": path})
    assert len(files.call("search_text", {"text": "needle"})["matches"]) == 1


def test_the_tools_are_lent_over_mcp_for_a_turn_and_only_with_the_password(files):
    port = ToolPort(TOOLS)
    server = StdioServerParameters(command=port.command[0], args=port.command[1:], env=port.env)

    async def use():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            tools = (await session.list_tools()).tools
            assert [tool.annotations.read_only_hint for tool in tools] == [True] * 3
            results = [await session.call_tool("read_text", {"path": "app/main.py"})]
            port.toolbox = Toolbox(tools=TOOLS, call=files.call)
            paths = ("app/main.py", ".env")
            return results + [await session.call_tool("read_text", {"path": p}) for p in paths]

    early, read, refused = asyncio.run(use())
    assert json.loads(read.content[0].text)["text"] == "first\nNeedle\n"
    assert early.is_error and refused.is_error

    wrong = {name: value[:-1] for name, value in port.env.items()}
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    assert subprocess.run(port.command, env=wrong, input=ping, capture_output=True).stdout == b""
    port.close()


@pytest.mark.parametrize("place", [".claude/skills/ship", "../home/.agents/skills/ship"])
def test_a_skills_own_folder_can_be_read_and_nothing_around_it(workdir, place):
    folder = (workdir / place).resolve()
    folder.mkdir(parents=True)
    for name in ("steps.md", ".env", "../other.md"):
        (folder / name).write_text("needle")
    (folder / "out.md").symlink_to("../other.md")
    files = Files.of(Host(workdir=workdir, readable=[folder]))
    (found,) = files.call("search_text", {"text": "needle", "path": str(folder)})["matches"]
    assert files.call("read_text", {"path": found["path"]})["text"] == "needle"
    for name in (".env", "../other.md", "out.md"):
        with pytest.raises(Refused, match="private"):
            files.call("read_text", {"path": f"{folder}/{name}"})
