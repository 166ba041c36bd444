import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from amp_cli.errors import Refused
from amp_cli.runtimes import Host
from amp_cli.runtimes.files import MAX_FILE_BYTES, MAX_MATCHES, MAX_PAGE_CHARS, Files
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


def test_long_answers_come_in_pages(files, workdir):
    text = "row\n" * (MAX_PAGE_CHARS // 3)
    (workdir / "long.txt").write_text(text)
    first = files.call("read_text", {"path": "long.txt"})
    second = files.call("read_text", {"path": "long.txt", "offset": first["next_offset"]})
    assert (first["text"] + second["text"], second["next_offset"]) == (text, None)
    found = files.call("search_text", {"text": "row"})
    assert (len(found["matches"]), found["more"]) == (MAX_MATCHES, True)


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


def test_the_tools_are_served_over_mcp(files, tmp_path):
    view = tmp_path / "view.json"
    view.write_text(json.dumps({"root": str(files.root), "secrets": ["Needle"], "hidden": []}))
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "amp_cli.runtimes.files_server", str(view)]
    )

    async def use():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            assert len((await session.list_tools()).tools) == 3
            paths = ("app/main.py", ".env")
            return [await session.call_tool("read_text", {"path": path}) for path in paths]

    read, refused = asyncio.run(use())
    assert json.loads(read.content[0].text)["text"] == "first\n[secret removed]\n"
    assert refused.is_error
