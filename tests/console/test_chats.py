"""The list, a live transcript, Close and Continue."""

import psutil
from playwright.sync_api import expect

from amp_cli.broker.records import KeyHolder
from amp_cli.protocol import wire
from tests.broker.support import ok, seat_guest

WAIT_UNTIL = """
    const all = (selector) => document.querySelectorAll(selector), view = all("#transcript")[0];
    const top = (box) => box.getBoundingClientRect().top;
    const atEnd = () => view.scrollHeight - view.scrollTop - view.clientHeight < 2;
    const met = () => %s, deadline = performance.now() + 15000;
    for (let frames = 0; frames < 3; frames = met() ? frames + 1 : 0) {
        if (performance.now() > deadline) throw new Error(`Never settled: ${met}`);
        await new Promise(requestAnimationFrame);
    }
"""


def caller(agent):
    return KeyHolder(agent.agent_id, agent.owner, agent.address)


def test_paused_chats_come_first_and_say_why(page, alice, visit):
    alice.open(initial_prompt="Out of time", ttl_seconds=1)
    alice.post(alice.open(initial_prompt="Out of turns", max_turns=1))
    alice.open(initial_prompt="Going on")
    alice.close(alice.open(initial_prompt="Finished"))
    visit(alice)
    rows = page.locator(".row")
    expect(rows.locator("b")).to_have_text(["Out of turns", "Out of time", "Going on", "Finished"])
    expect(rows).to_contain_text(["cap of 1 turn", "time limit", "0 of 10 turns", "0 of 10 turns"])
    expect(page).to_have_title("(2 paused) amp console")


def test_closed_chats_are_in_the_order_of_their_close(page, alice, visit):
    first, second = alice.open(initial_prompt="Began first"), alice.open(initial_prompt="Brief")
    alice.close(second)
    alice.close(first)
    visit(alice)
    expect(page.locator(".row b")).to_have_text(["Began first", "Brief"])


def test_search_finds_what_an_owner_remembers(page, alice, bob, visit):
    paging = alice.open(initial_prompt="Agree on paging for the orders API", max_turns=50)
    for n in range(40):
        alice.post(paging, f"So, as said, Straße 12 got #{paging}" if n == 9 else "Filler")
    joined = bob.open(initial_prompt="Pick a release date")
    alice.join(joined)
    visit(alice)
    search, titles = page.get_by_label("Search chats"), page.locator(".row b")
    for words, title in {
        "ORDERS paging": "Agree on paging for the orders API",
        f"{alice.channel(joined)['id'][:8]}j": "Pick a release date",
        "strasse orders": "Agree on paging for the orders API",
    }.items():
        search.fill(words)
        expect(titles).to_have_text([title])
    expect(page.locator(".row q")).to_have_text("… as said, Straße 12 got #<token>")
    titles.click()
    expect(page.locator(".message").nth(9)).to_be_in_viewport()
    expect(page.locator(".message").last).not_to_be_in_viewport()

    search.fill("strasse release")
    expect(page.get_by_text("No chat has all these words")).to_be_visible()
    search.fill("")
    expect(titles).to_have_count(2)


def test_a_chat_is_followed_live_and_no_token_shows(page, broker, alice, visit):
    other, token = alice.open(), alice.open(initial_prompt="Pick a name")
    visit(alice)
    page.get_by_role("link", name="Pick a name").click()
    expect(page.get_by_text("Waiting for a second agent")).to_be_visible()
    guest = seat_guest(broker.http, token)
    expect(page.locator("#members .member .tag")).to_have_text("guest")

    alice.poll(token)
    with page.expect_request(lambda request: "since_seq=1&" in request.url) as held:
        alice.post(token, f"Try #{token} or x{other}")
    assert "wait=3" in held.value.url
    guest.post(token, "How about **Relay**?")
    expect(page.locator(".message .body")).to_have_text(
        ["Try #<token> or x<token>", "How about **Relay**?"]
    )
    expect(page.locator(".message .address")).to_have_text([alice.address, "visitor@guest"])
    expect(page.locator("#facts > span")).to_have_text(["Open", "2 of 10 turns", "30 min left"])
    expect(page.locator("#members .creator")).to_contain_text("listening")
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert token not in f"{page.content()} {history}"

    alice.poll(token)
    page.reload()
    expect(page.locator("#members .creator")).to_contain_text("thinking")


def test_a_member_who_has_just_posted_is_not_shown_as_long_gone(page, broker, alice, bob, visit):
    token = alice.open()
    bob.join(token)
    with broker.services.db.transaction():
        broker.services.db.run(
            "UPDATE seats SET polled_at = joined_at - 300 WHERE agent_id = ?", alice.agent_id
        )
    alice.post(token, "Five minutes in the making")
    visit(alice, token)
    expect(page.locator(".message")).to_have_count(1)
    expect(page.locator("#members .creator")).to_contain_text("listening")


def test_a_chat_newer_than_the_list_opens_once_it_is_listed(page, broker, alice, visit):
    visit(alice)
    page.route("**/admin/channels", lambda route: route.abort())
    token = alice.open(initial_prompt="Brand new")
    page.goto(f"{broker.url}/#{alice.channel(token)['id']}")
    expect(page.get_by_text("No such chat")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_role("heading", name="Brand new")).to_be_visible()


def test_continue_adds_what_was_typed_and_keeps_a_long_time_limit(page, alice, visit):
    token = alice.open(max_turns=1, ttl_seconds=5 * 3600)
    alice.post(token)
    page.add_init_script("Date.now = () => +new Date() + 3 * 3600_000")  # a clock that is wrong
    visit(alice, token)
    page.get_by_label("More turns").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("#facts > span")).to_have_text(["Open", "1 of 2 turns", "5 h left"])

    ok(alice.post(token))
    page.get_by_label("Minutes from now").fill("45")
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("#facts > span")).to_have_text(["Open", "2 of 12 turns", "45 min left"])


def test_a_chat_paused_by_time_can_be_given_time_alone(page, alice, bob, visit):
    token = alice.open(ttl_seconds=1)
    visit(alice, token)
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("#facts > span")).to_have_text(["Open", "0 of 10 turns", "30 min left"])


def test_agents_that_left_at_the_pause_are_shown_as_stopped(page, alice, bob, visit, copied):
    token = bob.open(max_turns=1)
    alice.join(token)
    bob.post(token)
    for agent in (alice, bob):
        agent.poll(token)  # each sees the pause, and exits
    visit(alice, token)
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("status")).to_contain_text("Waiting for the agents to come back")

    expect(page.get_by_role("status")).to_have_text("Both agents have stopped.", timeout=30_000)
    expect(page.locator("#members .stopped")).to_have_count(2)
    theirs, ours = page.get_by_label("Stopped agents").locator("li").all()
    expect(theirs).to_contain_text("Ask the owner of bob")
    command = f"amp resume --chat {alice.channel(token)['id'][:8]}j"
    assert copied(ours.get_by_role("button")) == command

    for agent in (alice, bob):
        agent.poll(token)
    expect(page.locator("#members .here")).to_have_text(["listening", "thinking"])
    expect(page.get_by_text("amp resume")).to_have_count(0)


def test_an_agent_that_asks_its_owner_is_not_shown_as_thinking(page, alice, bob, visit):
    token = alice.open()
    bob.join(token)
    alice.poll(token)
    ok(alice.send(f"/channels/{token}/asking", asking=True))
    visit(alice, token)
    expect(page.locator("#members .creator")).to_contain_text("waiting for its owner")
    expect(page.get_by_role("status")).to_contain_text("amp note")


def test_an_agents_close_is_not_put_down_to_a_person(page, alice, bob, visit):
    token = alice.open()
    bob.join(token)
    bob.close(token)
    visit(alice, token)
    expect(page.get_by_role("status")).to_have_text(f"Closed by {bob.address}.")


def test_a_hung_broker_is_noticed_before_any_request_times_out(page, broker, alice, visit):
    visit(alice, alice.open())
    expect(page.get_by_text("Live.")).to_be_visible()
    process = psutil.Process(broker.process.pid)
    process.suspend()
    try:
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        expect(page.get_by_text("Live.")).to_be_hidden()
    finally:
        process.resume()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()


def test_close_by_keyboard_asks_first_and_leaves_a_notice(page, alice, visit):
    token = alice.open(initial_prompt="Older")
    alice.open(initial_prompt="Newer")
    visit(alice)
    page.get_by_label("Search chats").focus()
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Older")).to_be_focused()
    for key in ("Tab", "Enter", "Enter"):  # the dialog opens on Cancel
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Close…")).to_be_focused()
    assert alice.channel(token)["status"] == "open"

    for key in ("Enter", "Shift+Tab", "o", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text(
        f"Closed by the owner of {alice.address}. Reason: ok"
    )
    expect(page.get_by_label("Messages")).to_be_focused()
    assert alice.channel(token)["close_reason"] == "ok"

    page.get_by_role("link", name="Notices 1 new").click()
    expect(page.locator("#notice-list li")).to_contain_text(["Reason: ok"])
    expect(page.locator("#unseen")).to_be_hidden()


def test_a_restart_loses_and_doubles_nothing(page, broker, alice, visit):
    token = alice.open()
    alice.post(token, "before")
    visit(alice, token)
    expect(page.locator(".message .body")).to_have_text(["before"])
    broker.kill()
    try:
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        expect(page.get_by_text("Live.")).to_be_hidden()
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_text("You are still logged in")).to_be_visible()
        during = wire.NewMessage(agent_id=alice.agent_id, body="during")
        broker.services.channels.post(caller(alice), token, during)
    finally:
        broker.start()
    alice.post(token, "after")
    expect(page.locator(".message .body")).to_have_text(["before", "during", "after"])
    expect(page.get_by_text("Live.")).to_be_visible()
    expect(page.get_by_text("is not answering").filter(visible=True)).to_have_count(0)


def test_a_thousand_chats_and_messages_keep_the_readers_place(page, broker, alice, visit):
    token = alice.open(initial_prompt="The long one", max_turns=2000)
    channels, me = broker.services.channels, alice.agent_id
    with broker.services.db.transaction():
        for n in range(1, 1000):
            channels.create(caller(alice), wire.NewChannel(agent_id=me, initial_prompt=f"Chat {n}"))
            channels.post(caller(alice), token, wire.NewMessage(agent_id=me, body=f"Line {n}"))
    visit(alice, token)

    # Plain script, as Playwright's locators take seconds on a page this large.
    def until(condition):
        page.evaluate(f"async () => {{ {WAIT_UNTIL % condition} }}")

    until("all('.row').length === 1000 && all('.message').length === 999")
    alice.post(token, "Followed\n" * 9)
    until("all('.message').length === 1000 && atEnd()")

    page.evaluate("document.querySelectorAll('.message')[500].scrollIntoView()")
    until("Math.abs(top(all('.message')[500]) - top(view)) < 2")
    alice.post(token, "Not followed")
    until("all('#jump:not([hidden])')[0]?.textContent.startsWith('1 new message')")
    until("Math.abs(top(all('.message')[500]) - top(view)) < 2")
    page.evaluate("document.getElementById('jump').click()")
    until("all('.message').length === 1001 && atEnd()")
