import amp_cli


def test_a_question_goes_to_the_user_and_a_note_brings_the_answer(host, bob):
    peer = bob("join", host.call("start", prompt="Agree on a price")["token"])
    with amp_cli.resume() as chat:
        amp_cli.run(chat, lambda turn: "[[ask]] May I offer 40?")
    asked = host.call("wait")
    assert (asked["state"], asked["body"]) == ("question", "May I offer 40?")
    assert host.call("note", text="Offer 35.")["answered"] == "May I offer 40?"
    assert host.call("wait")["notes"][-1] == "Offer 35."
    assert host.refusal("send", text="[[ask]] And 30?")["code"] == "question"
    assert peer.wait(0).messages == []


def test_status_searches(host):
    wanted = host.call("start", prompt="Agree on a price")["chat"]
    host.call("start", prompt="Agree on a name")
    assert [one["chat"] for one in host.call("status", search="price agree")["chats"]] == [wanted]
