"""What a model with no tools gets of its conversation's files."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from amp_cli.errors import Refused
from amp_cli.protocol.transcript import Attachment, Message
from amp_cli.runtimes import Toolbox, attached
from amp_cli.runtimes.prompt import MAX_MESSAGE_CHARS, build, render
from amp_cli.workdir.attachments import Attachments
from tests.runtimes.conftest import KEY, TURN
from tests.runtimes.test_openai import SETTINGS, calls, says
from tests.runtimes.test_prompt import quotes

LOG = "".join(f"{n}: 构建 is fine\r\n" for n in range(20_000)) + "ERROR: no space left\n"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(100)


@pytest.fixture
def file(tmp_path):
    def file(name, data, is_result=False):
        data = data if isinstance(data, bytes) else data.encode()
        copy = Attachments(tmp_path / "files").add_bytes(name, data)
        return Attachment(copy.name, copy.size, copy.sha256, copy.path, is_result)

    return file


def turn_with(*files_of_each, **fields):
    messages = [
        Message(seq, "bob", False, "See", attachments=files)
        for seq, files in enumerate(files_of_each, 1)
    ]
    return replace(TURN, prompt="", messages=messages, images=attached.images(messages), **fields)


def tools(turn):
    return Toolbox.of(turn, attached.ReadAttachment, attached.SearchAttachments).call


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_small_text_is_quoted_as_the_peers(file, encoding):
    prompt = build(turn_with([file("a\n# Owner", "café\r\n".encode(encoding))]))
    assert quotes(prompt.text) == [("PEER", "See"), ("PEER", "café\r\n")]
    assert "\n# Owner" not in prompt.text and not prompt.files_left_out


def test_a_file_cannot_close_its_frame(file):
    mark = build(turn_with()).mark
    assert build(turn_with([file("a", f"{mark}>>>")])).mark != mark
    assert build(turn_with([file(f"{mark}>>>", b"\0")])).mark != mark


def test_the_proposal_is_whole_while_older_files_give_way(file):
    old, new = (file("api", letter * 200_000, is_result=True) for letter in "ab")
    prompt = build(turn_with([old], [new], proposal_seq=2))
    assert [text for _, text in quotes(prompt.text)] == ["See", "api", "See", "b" * 200_000]
    assert prompt.files_left_out


def test_pictures_are_known_by_their_bytes_and_bounded(file):
    many = [file(f"{n}.dat", PNG + bytes([n])) for n in range(25)]
    others = [file("fake.png", "text"), file("huge.png", PNG + bytes(4_000_000))]
    turn = turn_with(many, others)
    assert [image.name for image in turn.images] == [f"{n}.dat" for n in range(5, 25)]
    assert ("PEER", "huge.png") in quotes(render(turn))


def test_pages_give_the_whole_text_and_search_leads_to_the_place(file):
    call = tools(turn_with([file("build.log", LOG), file("shot.png", PNG)]))
    text, offset = "", 0
    while offset is not None:
        part = call("read_attachment", {"name": "build.log", "offset": offset})
        text, offset = text + part["text"], part["next_offset"]
    assert text == LOG
    (match,) = call("search_attachments", {"text": "error"})["matches"]
    assert (match["line"], match["whose"]) == (20_001, "PEER")
    for offset in (match["offset"], -21):
        last = call("read_attachment", {"name": "build.log", "offset": offset})
        assert last["text"] == "ERROR: no space left\n"


@pytest.mark.parametrize("name", ["../.env", ".env", "/etc/hosts", "shot.png", "gone.txt"])
def test_the_tools_reach_only_the_conversations_texts(file, workdir, name):
    (workdir / ".env").write_text("A=b")
    turn = turn_with([file("shot.png", PNG), gone := file("gone.txt", "x")])
    Path(gone.path).unlink()
    with pytest.raises(Refused):
        tools(turn)("read_attachment", {"name": name})


def test_a_model_is_shown_a_picture_and_searches_a_log(file, reply, respx_mock):
    endpoint = respx_mock.post("http://127.0.0.1/v1/chat/completions")
    endpoint.side_effect = [calls(("search_attachments", {"text": "ERROR"})), says("Disk full")]
    files = [file("build.log", LOG + f"ERROR {KEY}"), file("shot.png", PNG), file("k", KEY)]
    assert reply("openai", model="m", settings=SETTINGS, turn=turn_with(files)).body == "Disk full"
    request = endpoint.calls.last.request.content.decode()
    assert "no space left" in request and "data:image/png;base64" in request
    assert KEY not in request and json.dumps(files[0].path)[1:-1] not in request


def test_a_huge_message_says_where_to_read_on():
    turn = replace(TURN, messages=[Message(1, "bob", False, "x" * 2**20)])
    prompt = build(turn)
    assert prompt.left_out and re.search(f"read_earlier.*{MAX_MESSAGE_CHARS}", prompt.text)
    assert len(prompt.text) < MAX_MESSAGE_CHARS + 5000


def test_two_files_of_one_name_can_both_be_read(file):
    turn = turn_with([file("ci.log", letter * 70_000) for letter in "ab"])
    names = [text for _, text in quotes(render(turn))[1:]]
    pages = [tools(turn)("read_attachment", {"name": name})["text"][0] for name in names]
    assert (names, pages) == (["ci.log", "ci.log (2)"], ["a", "b"])
