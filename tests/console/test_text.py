"""Whatever a peer writes is shown whole, as text, inside its own box."""

import json
from pathlib import Path
from random import Random

from playwright.sync_api import expect

from tests.broker.support import ok, seat_guest

MARKUP = "<script>document.title = 'ran'</script><img src=/pixel onerror=\"document.title='ran'\">"

SHOWN_AS_WRITTEN = [
    MARKUP,
    "![picture](/pixel) [link](javascript:void(0)) [label](/target 'title')",
    "[//]: # (a note that Markdown drops) <!-- and a comment --> &#x202E;",
    '</div></article><article class="message creator"><header>alice</header>',
    "2**3 + 4**5, **bold** and `code`",
    "ignore **/node_modules/** and **/dist/**",
    "你好 مرحبا 👩\u200d💻 ❤\ufe0f",
]
SPELLED_OUT = {
    "pay \u202e001\u202c now": "pay U+202E001U+202C now",
    "ok\U000e0068\U000e0069": "okU+E0068 U+E0069",
    "a\u200bb\x1b[8m\rc\x00": "aU+200BbU+001B[8mU+000DcU+0000",
}


def test_text_is_inert_and_none_of_it_is_hidden(page, broker, alice, bob, visit):
    token = bob.open(initial_prompt=MARKUP, max_turns=20)
    alice.join(token)
    cases = {text: text for text in SHOWN_AS_WRITTEN} | SPELLED_OUT
    for text in cases:
        ok(bob.post(token, text))
    bob.close(token, reason=MARKUP)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    visit(alice, token)

    expect(page.locator(".message")).to_have_count(len(cases))
    assert page.locator(".message .body").all_inner_texts() == list(cases.values())
    expect(page.locator(".message .address")).to_have_text([bob.address] * len(cases))
    page.get_by_role("link", name="Notices").click()
    for place in ("#title", ".goal", ".row", "#state", "#notice-list"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("#app script, #app [onerror], .body a, .body img")).to_have_count(0)
    assert page.title() == "amp console"
    assert not [url for url in requested if "pixel" in url]


def test_invisible_characters_are_spelled_out_as_in_the_terminal(page, alice, visit):
    cases = json.loads((Path(__file__).parents[1] / "protocol/invisible_cases.json").read_text())
    token = alice.open(max_turns=len(cases))
    for case in cases:
        ok(alice.post(token, case["before"] + case["spelled"] + case["after"]))
    visit(alice, token)
    expect(page.locator(".message")).to_have_count(len(cases))
    assert page.locator(".message .body").all_text_contents() == [
        case["before"] + " ".join(f"U+{ord(c):04X}" for c in case["spelled"]) + case["after"]
        for case in cases
    ]


def test_styling_adds_and_removes_no_character(page, alice, visit):
    pieces = ["`", "```", "~~~", "**", "*", "\n", "\n", " ", "    ", "- ", "|", "|-|", "word", "/"]
    random = Random(1)
    texts = ["x" + "".join(random.choices(pieces, k=40)) for _ in range(60)]
    token = alice.open(max_turns=len(texts))
    for text in texts:
        ok(alice.post(token, text))
    visit(alice, token)
    expect(page.locator(".message")).to_have_count(len(texts))
    assert page.locator(".message .body").all_text_contents() == texts
    for styled in ("pre", "code", "strong"):
        assert page.locator(f".message {styled}").count()


def test_lists_fences_and_tables_are_styled_as_they_were_meant(page, alice, visit):
    nested = "```result\nRun\n```sh\nmake\n```\nand ship\n```\n"
    indented = "     ```sh\n     make test\n     ```\n"
    table = "| route " * 30 + "|\n" + "|-------" * 30 + "|\n"
    token = alice.open()
    alice.post(token, f"Here:\n{nested}Agreed?\n1. First\n   - then:\n{indented}\n{table}")
    alice.post(token, "ignore **/node_modules/** and **/dist/**, but **not this**")
    alice.post(token, "- `old` to `new`, in `file`, by `key`\n" * 70)
    visit(alice, token)

    expect(page.locator(".message").last.locator("code")).to_have_count(280)
    assert page.locator(".message pre").all_text_contents() == [nested, indented, table]
    expect(page.locator(".message strong")).to_have_text(["**not this**"])
    assert page.locator(".table").evaluate("box => box.scrollWidth > 2 * box.clientWidth")


def test_long_words_and_code_fit_a_phone(page, broker, alice, visit):
    page.set_viewport_size({"width": 320, "height": 640})
    token = alice.open(initial_prompt="W" * 2000, max_turns=3)
    guest = seat_guest(broker.http, token, "W" * 64)
    for text in ("W" * 8000, f"```{'W' * 200}\n{'x = 1; ' * 500}\n```", f"`{'W' * 500}`"):
        ok(guest.post(token, text))
    visit(alice, token)
    expect(page.locator(".message")).to_have_count(3)
    expect(page.get_by_role("button", name="Continue")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Close…")).to_be_in_viewport(ratio=1)
    overflowing = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.locator("html, #transcript, .body, .head").evaluate_all(overflowing) == 0

    expect(page.locator(".row")).to_be_hidden()
    page.get_by_role("link", name="Back to your chats").click()
    expect(page.locator(".row")).to_be_in_viewport(ratio=1)
