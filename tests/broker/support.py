"""Brokers to test against, and plain HTTP callers that know only the wire contract."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import httpx

from amp_cli.broker.services import Services, open_database
from amp_cli.clock import Clock

AMP = [sys.executable, "-c", "from amp_cli.cli import main; main()"]
PASSWORD = "correct horse"
UNKNOWN_TOKEN = "0" * 22


def unique(prefix):
    return f"{prefix}-{uuid4().hex[:10]}"


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def connect(url, transport=None):
    return httpx.Client(
        base_url=url, transport=transport, trust_env=False, verify=False, timeout=20
    )


@dataclass
class Agent:
    """Calls the key routes as one agent."""

    http: httpx.Client
    agent_id: str
    address: str
    api_key: str
    owner: str | None = None

    @classmethod
    def of(cls, http, made):
        return cls(http, made.agent_id, made.address, made.api_key, made.owner)

    def call(self, method, path, **options):
        headers = {"X-API-Key": self.api_key, **options.pop("headers", {})}
        return self.http.request(method, path, headers=headers, **options)

    def get(self, path, **query):
        return self.call("GET", path, params={"agent_id": self.agent_id, **query})

    def send(self, path, **fields):
        return self.call("POST", path, json={"agent_id": self.agent_id, **fields})

    def open(self, **fields):
        return ok(self.send("/channels", **fields))["join_token"]

    def join(self, token):
        return self.send(f"/channels/{token}/join")

    def post(self, token, body="hello", **fields):
        return self.send(f"/channels/{token}/messages", body=body, **fields)

    def poll(self, token, **query):
        return self.get(f"/channels/{token}/messages", **query)

    def channel(self, token):
        return ok(self.get(f"/channels/{token}"))

    def close(self, token, **fields):
        return self.send(f"/channels/{token}/close", **fields)

    def bodies(self, token):
        return [message["body"] for message in ok(self.poll(token))["messages"]]

    def sibling(self):
        """Register another agent of the same owner, which shares this key."""
        profile = {"name": unique("agent"), "role": "tester", "system_prompt": "Be brief."}
        new = ok(self.call("POST", "/agents/register", json=profile))
        return Agent(self.http, new["id"], new["address"], self.api_key, self.owner)

    def notices(self, channel_id):
        """Return the mail about this channel in the inbox of the owner's operator."""
        found = []
        for agent in ok(self.call("GET", "/agents")):
            if agent["address"].startswith("human-operator@"):
                found += ok(self.get(f"/messages/inbox/{agent['address']}", agent_id=agent["id"]))
        return [mail for mail in found if channel_id in mail["body"]]


@dataclass
class Operator:
    """Calls the session routes as one owner."""

    http: httpx.Client
    token: str

    def call(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self.http.request(method, path, headers=headers, **options)

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def close(self, token, **fields):
        return self.call("POST", f"/admin/channels/{token}/close", json=fields or None)

    def reopen(self, token, **fields):
        return self.call("POST", f"/admin/channels/{token}/continue", json=fields or None)


def ask_for_guest_seat(http, token, key, name="visitor"):
    return http.post(f"/channels/{token}/guests", json={"name": name, "api_key": key})


def guest_key():
    return f"amk_{os.urandom(32).hex()}"


def seat_guest(http, token, name="visitor"):
    key = guest_key()
    seat = ok(ask_for_guest_seat(http, token, key, name))
    return Agent(http, seat["agent_id"], seat["address"], key)


class InMemory:
    """A FakeBroker, as the suites see any broker."""

    def __init__(self, fake):
        self.fake = fake
        self.http = connect(fake.url, fake.transport)

    def agent(self, name):
        return Agent.of(self.http, self.fake.add_agent(name, unique(name)))

    def operator(self, agent):
        return Operator(self.http, self.fake.operator_session(agent.owner))

    def password(self, agent):
        self.fake.set_password(agent.owner, PASSWORD)
        return PASSWORD


class Served:
    """A real `amp broker serve`. Accounts are made from this process, as a host's commands are."""

    def __init__(self, db, log, *options):
        self.db, self.log, self.options, self.port = str(db), Path(log), options, 0
        self.start()
        self.http = connect(self.url)
        self.services = Services(open_database(self.db), Clock())

    def start(self):
        command = [*AMP, "broker", "serve", "--db", self.db, "--port", str(self.port)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, self.options)], stdout=subprocess.PIPE, stderr=log, text=True
            )
        with self.process.stdout:
            self.url = self.process.stdout.readline().strip()
        assert self.url, self.log.read_text()
        self.port = urlsplit(self.url).port

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.http.close()
        self.services.db.close()

    def agent(self, name):
        return Agent.of(self.http, self.services.accounts.add_agent(name, unique(name)))

    def operator(self, agent):
        return Operator(self.http, self.services.accounts.open_session(agent.owner))

    def password(self, agent):
        self.services.accounts.set_password(agent.owner, PASSWORD)
        return PASSWORD


class Stock:
    """A stock broker with two accounts, given as `alice:password bob:password`."""

    def __init__(self, url, logins):
        self.http = connect(url)
        self._passwords = dict(login.split(":", 1) for login in logins.split())
        self._owners = dict(zip(("alice", "bob"), self._passwords, strict=True))
        self._operators, self._keys = {}, {}
        for username, password in self._passwords.items():
            login = {"username": username, "password": password}
            operator = Operator(self.http, ok(self.http.post("/users/login", json=login))["token"])
            self._operators[username] = operator
            self._keys[username] = operator.call("POST", "/users/api-keys", json={}).json()[
                "raw_key"
            ]

    def agent(self, name):
        owner = self._owners[name]
        return Agent(self.http, "", "", self._keys[owner], owner).sibling()

    def operator(self, agent):
        return self._operators[agent.owner]

    def password(self, agent):
        return self._passwords[agent.owner]


@contextmanager
def scratch_database(server_url, options=""):
    """Yield the URL of a new, empty database on this PostgreSQL server."""
    import psycopg

    name = f"amp_test_{uuid4().hex}"
    with closing(psycopg.connect(server_url, autocommit=True)) as admin:
        admin.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
