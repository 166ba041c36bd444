"""The console's search, on each database."""

from amp_cli.broker import limits
from tests.broker.support import ok


def find(operator, words):
    return ok(operator.get("/admin/search", words=words))


def test_words_may_be_spread_over_a_chat_and_its_best_message_is_named(broker, alice, bob, token):
    alice.post(token, "We could say Ärger, or 100%")
    bob.post(token, "No: ärger\x00 and Zorn are taken")
    channel_id, operator = alice.channel(token)["id"], broker.operator(alice)
    [hit] = find(operator, "zorn NAME ÄRGER")["hits"]
    assert (hit["id"], hit["seq"]) == (channel_id, 2)
    assert find(operator, f"{bob.owner} {channel_id[:8]}")["hits"][0]["seq"] is None
    for absent in ("zorn absent", "1_0", "w%d", token):
        assert find(operator, absent) == {"hits": [], "complete": True}


def test_only_an_owner_reads_what_the_console_reads(broker, alice, bob):
    token = alice.open(initial_prompt="Private")
    alice.post(token, "Private too")
    assert find(broker.operator(bob), "private")["hits"] == []
    for end in ("transcript", "result", f"messages/1/{'0' * 64}"):
        path = f"/admin/channels/{token}/{end}"
        assert broker.operator(bob).get(path).json()["code"] == "unknown_channel"
        assert alice.get(path).status_code == 401
    assert alice.get("/admin/search", words="private").status_code == 401


def test_past_its_limit_a_search_says_so_and_still_reads_goals(memory, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SCANNED_CHARACTERS", 10)
    alice = memory.agent("alice")
    oldest = alice.open(initial_prompt="needle")
    for text in ("needle", "hay " * 10):
        alice.post(alice.open(), text)
    found = find(memory.operator(alice), "needle")
    assert [hit["id"] for hit in found["hits"]] == [alice.channel(oldest)["id"]]
    assert not found["complete"]


def test_past_that_limit_no_result_is_guessed(memory, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SCANNED_CHARACTERS", 10)
    alice = memory.agent("alice")
    alice.post(token := alice.open(), "hay " * 10)
    refusal = memory.operator(alice).get(f"/admin/channels/{token}/result")
    assert (refusal.status_code, "amp result" in refusal.text) == (413, True)
