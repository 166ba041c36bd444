import json
import os
import shlex
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import httpx
import psutil
import pytest
import trustme
from a2a import types
from a2a.client import A2AClientError
from a2a.types import TaskState
from a2a.utils import errors

import amp_cli
from amp_cli.a2a import server
from amp_cli.broker import limits
from amp_cli.broker.server.process import Listening
from amp_cli.listen import contacts
from tests.a2a_agents.conftest import Caller
from tests.listen.conftest import until

CARD = "/.well-known/agent-card.json"


def upper(turn):
    return turn.messages[-1].body.upper()


def words(task):
    return task.status.message.parts[0].text


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_a_chat_of_several_turns_carries_files_and_ends_in_an_artifact(desk, binding, streaming):
    data = os.urandom(600_000)

    def runtime(turn):
        if not (files := turn.messages[-1].attachments):
            return "Send it."
        (desk.folder / "plan.pdf").write_bytes(Path(files[0].path).read_bytes()[::-1])
        return "Like this?\n[[propose plan.pdf]]"

    ada = desk.invite(streaming=streaming, supported_protocol_bindings=[binding])
    desk.listen(runtime)
    task = ada.say("Turn my file round")
    assert (task.status.state, words(task)) == (TaskState.TASK_STATE_INPUT_REQUIRED, "Send it.")
    task = ada.say("Here", types.Part(raw=data, filename="../in.bin"), task_id=task.id)
    assert task.status.message.parts[1].raw == data[::-1]
    assert not task.artifacts
    task = ada.say("Yes.\n[[agree]]", task_id=task.id)
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    [result] = task.artifacts
    assert (result.name, result.parts[0].raw) == ("result", data[::-1])
    assert result.parts[0].media_type == "application/pdf"


def test_a_closing_message_is_the_answer_and_not_a_result(desk):
    desk.listen(lambda turn: amp_cli.Reply("Tuesday", done=True))
    task = (ada := desk.invite()).say("When?")
    assert [(one.name, one.parts[0].text) for one in task.artifacts] == [("answer", "Tuesday")]
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        ada.say("Sure?", task_id=task.id)
    with pytest.raises(errors.TaskNotCancelableError):
        ada.cancel(task.id)


def test_a_new_task_knows_its_context(desk):
    turns = []
    desk.listen(lambda turn: turns.append(turn) or "Noted")
    ada, eve = desk.invite(), desk.invite("eve")
    context = ada.say("My locker is 4711").context_id
    ada.say("I have a bike", context_id=context)
    assert ada.say("Which locker?", context_id=context).context_id == context
    assert "4711" in repr(turns[-1])
    eve.say("Which locker?", context_id=context)
    assert "4711" not in repr(turns[-1])


def test_every_call_needs_this_agents_token(desk, workdir):
    desk.listen(upper, settings=amp_cli.Settings(brief="Our limit is 900"))
    card = httpx.get(desk.url + CARD)
    assert "bearer" in card.json()["securitySchemes"] and "limit" not in card.text
    for method, path in [("POST", "/"), ("POST", "/message:send"), ("GET", "/tasks")]:
        assert httpx.request(method, desk.url + path).status_code == 401
    ada = desk.invite()
    task = ada.say("hello")
    contacts.revoke(desk.folder, "ada")
    another_agents = contacts.invite(workdir, "bob", via="a2a").secret
    a_links = contacts.invite(desk.folder, "cy").secret
    for token in (ada.token, another_agents, a_links, "x"):
        with pytest.raises(A2AClientError, match="401"):
            Caller(desk, token).get(task.id)


def test_a_contact_sees_only_its_own_tasks(desk):
    desk.listen(upper)
    ada, eve = desk.invite(), desk.invite("eve")
    ids = [ada.say("hello", message_id=str(number)).id for number in range(3)]
    for attempt in (eve.get, eve.cancel, lambda task_id: eve.say("hi", task_id=task_id)):
        with pytest.raises(errors.TaskNotFoundError):
            attempt(ids[0])
    assert not eve.list().tasks
    assert eve.say("hello", message_id="0").id not in ids
    page = ada.list(page_size=2)
    rest = ada.list(page_size=2, page_token=page.next_page_token)
    assert [task.id for task in (*page.tasks, *rest.tasks)] == ids[::-1]
    assert (page.total_size, rest.next_page_token) == (3, "")


def test_a_repeated_message_is_answered_once_even_after_a_restart(desk):
    turns = []

    def runtime(turn):
        turns.append(turn)
        return upper(turn)

    desk.listen(runtime)
    ada = desk.invite()
    with ThreadPoolExecutor() as pool:
        [task_id] = set(pool.map(lambda _: ada.say("one", message_id="m1").id, range(4)))
    for _ in range(2):
        assert words(ada.say("two", message_id="m2", task_id=task_id)) == "TWO"
        desk.listen(runtime)
    assert [one.message_id for one in ada.get(task_id).history][::2] == ["m1", "m2"]
    assert len(turns) == 2
    assert words(ada.say("other words", message_id="m1")) == "OTHER WORDS"


def test_a_stream_does_not_begin_with_the_last_reply(desk):
    desk.listen(upper)
    ada = desk.invite()
    first, *_ = ada.events("two", task_id=ada.say("one").id)
    assert [one.parts[0].text for one in first.task.history] == ["two"]


def test_the_default_client_waits_out_a_slow_answer(desk):
    desk.listen(lambda turn: time.sleep(6) or "At last")  # it gives up on 5 s of silence
    assert words(desk.invite().say("Think hard")) == "At last"


def test_a_second_message_must_wait_for_the_answer(desk):
    go = Event()
    desk.listen(lambda turn: go.wait(30) and "Done")
    ada = desk.invite(streaming=False, polling=True)
    task = ada.say("one")
    with pytest.raises(errors.UnsupportedOperationError, match="yet to answer"):
        ada.say("two", task_id=task.id)
    go.set()
    until(lambda: ada.get(task.id).status.state == TaskState.TASK_STATE_INPUT_REQUIRED)


def test_cancel_closes_the_chat_and_stops_the_runtime(desk):
    script = "import os, time; open('new', 'w').write(str(os.getpid())); os.rename('new', 'pid')"
    command = shlex.join([Path(sys.executable).as_posix(), "-c", f"{script}; time.sleep(100)"])
    desk.listen(None, settings=amp_cli.Settings(command=command))
    ada = desk.invite(streaming=False, polling=True)
    task = ada.say("Take your time")
    until((desk.folder / "pid").exists)
    assert ada.cancel(task.id).status.state == TaskState.TASK_STATE_CANCELED
    until(lambda: not psutil.pid_exists(int((desk.folder / "pid").read_text())), 10)


def test_a_chat_closed_unanswered_is_a_failed_task(desk):
    desk.listen(upper, max_replies=1)
    ada = desk.invite()
    task = ada.say("two", task_id=ada.say("one").id)
    assert task.status.state == TaskState.TASK_STATE_FAILED and "limit" in words(task)


def test_tasks_that_were_left_open_do_not_lock_a_caller_out(desk, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS_PER_CONTACT", 4)
    desk.listen(upper)
    ada = desk.invite()
    with ThreadPoolExecutor(4) as pool:
        tasks = list(pool.map(ada.say, "abcdefghijkl"))
    assert "".join(map(words, tasks)) == "ABCDEFGHIJKL"
    assert ada.list(status="TASK_STATE_COMPLETED").total_size == 8


def test_bad_messages_are_refused_and_open_no_task(desk, monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 100_000)
    desk.listen(upper)
    ada = desk.invite()
    with pytest.raises(errors.InvalidParamsError, match="no text"):
        ada.say(" ")
    with pytest.raises(errors.InvalidParamsError, match="20 files"):
        ada.say("many", *[types.Part(raw=b"x")] * 21)
    with pytest.raises(errors.InvalidRequestError, match="A request may have"):
        ada.say("x" * 100_000)
    as_a_form = httpx.post(
        desk.url, data={"a": 1}, headers={"Authorization": f"Bearer {ada.token}"}
    )
    assert as_a_form.json()["error"]["code"] == -32005
    assert not ada.list().tasks


def test_a_client_of_the_old_protocol_has_its_own_card(desk):
    desk.listen(upper)
    assert "url" not in httpx.get(desk.url + CARD).json()
    desk.url += "/0.3"
    assert httpx.get(desk.url + CARD).json()["protocolVersion"].startswith("0.3")
    assert words(desk.invite().say("hello")) == "HELLO"


def test_two_amps_agree_over_tls(desk, amp, workdir):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("cert.pem")
    where = Listening(host="127.0.0.1", port=0, tls_cert=workdir / "cert.pem")
    desk.listen(lambda turn: "Agreed.\n[[agree]]", where)
    assert httpx.get(desk.url + CARD, verify=ssl.create_default_context(cafile="ca.pem")).is_success
    amp("contacts", "add", "owner", desk.url, "--token", stdin=desk.invite().token.encode())
    assert "not trusted" in amp("ask", "--to", "owner", "Hello").err
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(workdir / "ca.pem"))
        Path("plan.bin").write_bytes(data := os.urandom(50_000))
        with amp_cli.start("Plan", to="owner") as chat:
            chat.send(propose="plan.bin")
            assert chat.wait().status == "closed"
            assert chat.result_bytes() == data


def test_the_command_goes_on_with_a_task_after_being_killed(desk, amp, spawn, agent):
    token = amp("-C", desk.folder, "contacts", "invite", "ada", "--a2a").out.strip()
    ada, ids = Caller(desk, token), {}
    for word in ("one", "two"):
        process = spawn("-C", desk.folder, "listen", "--a2a", 0, "--json", *agent(9))
        desk.url = json.loads(process.stdout.readline())["a2a"]
        ids = {"task_id": ada.say(word, **ids).id}
        history = ada.get(ids["task_id"]).history
        process.kill()
        process.wait()
    assert [one.parts[0].text for one in history][::2] == ["one", "two"]


@pytest.mark.parametrize(
    "options", [["--a2a", "http"], ["--a2a", "99999"], ["--tls-cert", "cert.pem"]]
)
def test_bad_options_are_explained(amp, agent, options):
    ran = amp("listen", *options, *agent(1))
    assert ran.status == 2 and "--a2a" in ran.err
