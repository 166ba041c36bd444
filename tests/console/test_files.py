"""Files, long messages and results that are files, as amp's own client sends them."""

import hashlib
import subprocess

import pytest
from playwright.sync_api import expect

from amp_cli.protocol.envelope import Parcel, seal
from amp_cli.protocol.transcript import Attachment, Carriage
from tests.broker.support import AMP, ok

PAGE = b"<script>document.title = 'ran'</script>"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def send(agent, token, text, files=(), *, result=None, inside=False, receipt=None):
    """Post a text with files, given by name: stored on the broker, or else `inside` the post."""
    files = dict(files)
    listed = [Attachment(n, len(d), sha256(d), is_result=n == result) for n, d in files.items()]
    content = {sha256(data): data for data in files.values()}
    parcel = Parcel(
        text, tuple(listed), Carriage(receipt=receipt), inside=content if inside else {}
    )
    body, parcel = seal(parcel, stores_files=not inside)
    content[sha256(text.encode())] = text.encode()
    stored = [] if inside else [file.sha256 for file in parcel.files]
    for digest in stored:
        path, query = f"/channels/{token}/files/{digest}", {"agent_id": agent.agent_id}
        ok(agent.call("PUT", path, params=query, content=content[digest]))
    ok(agent.post(token, body, files=stored))


@pytest.mark.parametrize("inside", [False, True])
def test_files_are_listed_and_only_ever_downloaded(page, alice, visit, downloaded, inside):
    token = alice.open()
    files = {"page.html": PAGE, "shot\u202egnp.exe": bytes(range(256)) * 10, "W" * 200: b""}
    send(alice, token, "Three files", files, inside=inside)
    page.set_viewport_size({"width": 320, "height": 640})
    visit(alice, token)

    expect(page.locator(".message .body")).to_have_text(["Three files"])
    rows = page.locator(".file")
    expect(rows.locator("b")).to_have_text(["page.html", "shotU+202Egnp.exe", "W" * 200])
    expect(rows.locator(".muted")).to_have_text(["39 bytes", "2.6 KB", "0 bytes"])
    assert page.locator("#transcript").evaluate("box => box.scrollWidth == box.clientWidth")
    with page.expect_response(lambda response: sha256(PAGE) in response.url) as answer:
        assert downloaded(rows.first.get_by_role("button")) == ("page.html", PAGE)
    assert answer.value.headers["content-disposition"] == "attachment"
    assert downloaded(rows.nth(1).get_by_role("button"))[1] == bytes(range(256)) * 10
    assert page.title() == "amp console"


def test_a_post_that_lacks_a_file_is_shown_but_accepts_nothing(page, alice, bob, visit):
    token = alice.open()
    bob.join(token)
    alice.post(token, "```result\n80\n```")
    listed = Attachment("gone.txt", 1, sha256(b"x"))
    body, _ = seal(Parcel("Fine.\n[[agree]]", (listed,)), stores_files=True)
    ok(bob.post(token, body))
    visit(alice, token)
    for part in ("the broker lacks a file", body):
        expect(page.locator(".message").nth(1)).to_contain_text(part)
    assert page.request.get(f"{page.url.split('#')[0]}admin/channels/{token}/result").json() is None


def test_a_download_that_fails_says_so(page, alice, visit):
    token = alice.open()
    send(alice, token, "", {"a.txt": b"a"})
    visit(alice, token)
    page.route("**/messages/1/*", lambda route: route.abort())
    page.get_by_role("button", name="Download a.txt").click()
    expect(page.locator(".file .problem")).to_contain_text("The broker did not answer")


def test_long_messages_are_shown_whole_and_found(page, alice, visit, downloaded):
    token = alice.open(initial_prompt="The log")
    texts = [f"{'a long line of a log ' * 20}\n" * 700 + f"end{n}" for n in range(3)]  # two pages
    for text in texts:
        send(alice, token, text)
    alice.close(token)
    visit(alice, token)
    _, saved = downloaded(page.locator("#save-transcript"))
    assert b"> end2\n" in saved
    assert page.locator(".message .body").all_text_contents() == texts
    expect(page.locator(".file")).to_have_count(0)
    page.get_by_label("Search chats").fill("end1")
    expect(page.locator(".row q")).to_have_text("… a log end1")


@pytest.mark.parametrize("has_read_it", [True, False])
def test_a_result_that_is_a_file(page, alice, bob, visit, downloaded, has_read_it):
    token, contract = alice.open(), b"openapi: 3.1.0\r\n" * 4000
    bob.join(token)
    send(alice, token, "", {"notes.txt": b"Why", "orders.yaml": contract}, result="orders.yaml")
    send(bob, token, "[[agree]]", receipt=sha256(contract) if has_read_it else None)
    bob.close(token)
    visit(alice, token)

    expect(page.locator("#save-transcript")).to_be_enabled()
    expect(page.locator(".message .file", has_text="proposed")).to_contain_text("orders.yaml")
    result = page.get_by_role("region", name="Agreed result")
    expect(result).to_have_count(int(has_read_it))
    if has_read_it:
        assert downloaded(result.get_by_role("button")) == ("orders.yaml", contract)


@pytest.mark.parametrize(
    "content", ["é ✓\n```sh\nmake\n```\n".encode(), b"\xff\r\n" * 20_000], ids=["block", "file"]
)
def test_the_result_is_what_amp_result_prints(
    page, broker, alice, visit, downloaded, workdir, content
):
    def amp(*words):
        return subprocess.run([*AMP, *words], check=True, capture_output=True, timeout=60).stdout

    token = alice.open()
    alice.post(token, "Your offer?")
    (workdir / "offer").write_bytes(content)
    amp("joinchat", f"{broker.url}/j/{token}", "--detach")
    amp("send", "--propose", "offer")
    send(alice, token, "[[agree]]", receipt=sha256(content))
    alice.close(token)
    visit(alice, token)
    _, saved = downloaded(page.locator("#result").get_by_role("button", name="Download"))
    assert saved == content == amp("result")


@pytest.mark.parametrize(
    "unit", ["word ", "漢字。", "👩\u200d🔬", "a `line`" + " of a log" * 9 + "\n"], ids=ascii
)
def test_a_long_message_is_laid_out_in_pieces_and_copied_whole(page, alice, visit, unit):
    token, text = alice.open(), unit * (100_000 // len(unit)) + "end"
    send(alice, token, text)
    visit(alice, token)
    body = page.locator(".message .body")
    expect(body).to_contain_text("end")
    pieces = body.locator(".piece").all_text_contents()
    assert max(map(len, pieces)) < 10_000
    assert all(piece.endswith(unit[-1]) or unit == "漢字。" for piece in pieces[:-1])
    select = "body => (getSelection().selectAllChildren(body), String(getSelection()))"
    assert body.evaluate(select).rstrip() == text
