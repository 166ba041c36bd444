import httpx
import pytest

import amp_cli
from amp_cli.testing import FakeBroker


class Pair:
    """Two owners' workdirs on one fake broker, and a way to act on it as curl would."""

    def __init__(self, broker, folder):
        self.broker = broker
        self.clock = broker.clock
        self.folders = {name: folder / name for name in ("planner", "coder", "third")}
        self.agents = {name: broker.workdir(path, name) for name, path in self.folders.items()}
        self.http = httpx.Client(base_url=broker.url, transport=broker.transport)
        self.notices = []
        self.opened = []

    def reach(self, name):
        patience = amp_cli.Patience(clock=self.clock, notify=self.notices.append)
        workdir = self.folders[name]
        return {"workdir": workdir, "transport": self.broker.transport, "patience": patience}

    def start(self, prompt="Agree on a time zone.", **settings):
        chat = amp_cli.start(prompt, settings=amp_cli.Settings(**settings), **self.reach("planner"))
        self.creator = self.keep(chat)
        return chat

    def join(self, name="coder", **settings):
        chosen = amp_cli.Settings(**settings)
        self.joiner = self.keep(
            amp_cli.join(self.creator.token, settings=chosen, **self.reach(name))
        )
        return self.joiner

    def resume(self, name="planner", chat=None):
        return self.keep(amp_cli.resume(chat, **self.reach(name)))

    def keep(self, chat):
        self.opened.append(chat)
        return chat

    def curl(self, action, name="coder", **body):
        agent = self.agents[name]
        return self.http.post(
            f"/channels/{self.creator.token}/{action}",
            json={"agent_id": agent.agent_id, **body},
            headers={"X-API-Key": agent.api_key},
        )

    def peer_says(self, body):
        self.curl("messages", body=body).raise_for_status()

    def human_continues(self):
        session = {"Authorization": f"Bearer {self.broker.operator_session('planner')}"}
        url = f"/admin/channels/{self.creator.token}/continue"
        self.http.post(url, headers=session).raise_for_status()

    def stored(self):
        session = {"Authorization": f"Bearer {self.broker.operator_session('planner')}"}
        polled = self.http.get(f"/admin/channels/{self.creator.token}", headers=session).json()
        return [message["body"] for message in polled["messages"]]

    def count(self, route):
        return sum(request.route == route for request in self.broker.requests)


@pytest.fixture(params=["bundled", "stock"])
def empty(request, tmp_path):
    """The two workdirs, before any chat."""
    with FakeBroker(stock=request.param == "stock") as broker:
        pair = Pair(broker, tmp_path)
        pair.stock = request.param == "stock"
        yield pair
        for chat in pair.opened:
            chat.disconnect()


@pytest.fixture
def pair(empty):
    """A chat that both sides have joined."""
    empty.start()
    empty.join()
    return empty
