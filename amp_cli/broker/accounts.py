"""Owners, agents, keys and logins. Keys, session tokens and passwords are stored only as hashes."""

import math
import re
from dataclasses import dataclass, field
from uuid import uuid4

from amp_cli.broker import keys, limits
from amp_cli.broker.db import Database
from amp_cli.broker.errors import BadAccount, InvalidField, RequestRefused
from amp_cli.broker.limits import Throttle
from amp_cli.broker.records import KeyHolder, Owner, StoredAgent
from amp_cli.broker.store import AccountStore
from amp_cli.clock import Clock
from amp_cli.protocol.wire import Code
from amp_cli.secrets import new_key

DOMAIN = "amp.local"
OPERATOR_NAME = "human-operator"

_USERNAME = re.compile(r"[a-z0-9][a-z0-9-]{0,29}")
_NAME = re.compile(r"\w[\w.-]{0,63}")
_NAME_RULE = "1 to 64 letters, digits, dots, dashes or underscores, starting with a letter or digit"


@dataclass(frozen=True, slots=True)
class Credentials:
    """All that an agent needs to use the broker. The key cannot be looked up again."""

    agent_id: str
    address: str
    api_key: str = field(repr=False)
    owner: str


def address_of(name: str, owner: str) -> str:
    """Return the address of an owner's agent."""
    return f"{name}@{owner}.{DOMAIN}"


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:64]


class Accounts:
    """Says who is calling, and changes who may."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self.store = AccountStore(db)
        self._db = db
        self._clock = clock
        self._logins = Throttle(limits.FAILED_LOGINS_PER_MINUTE, "failed logins", clock)

    def caller(self, api_key: str | None) -> KeyHolder:
        """Return whom a key speaks for."""
        if not api_key:
            raise RequestRefused(401, Code.BAD_KEY, "Missing X-API-Key header")
        caller = self.store.caller(keys.digest(api_key))
        if caller is None:
            raise RequestRefused(401, Code.BAD_KEY, "Unknown or revoked API key")
        return caller

    def acting_as(self, caller: KeyHolder, agent_id: str) -> KeyHolder:
        """Return the agent that a request names, if the caller's key may act for it."""
        if agent_id == caller.agent_id:
            return caller
        agent = self.store.agent(agent_id)
        if agent is None:
            raise RequestRefused(404, Code.UNKNOWN_AGENT, "Agent not found")
        if caller.owner is None or agent.owner != caller.owner:
            raise RequestRefused(403, Code.UNKNOWN_AGENT, "This key cannot act for that agent")
        return KeyHolder(agent.id, agent.owner, agent.address)

    def visible_agent(self, caller: KeyHolder, agent_id: str) -> StoredAgent:
        """Return one of the caller's agents. Other people's do not seem to exist."""
        agent = self.store.agent(agent_id)
        if agent and (agent.id == caller.agent_id or (agent.owner and agent.owner == caller.owner)):
            return agent
        raise RequestRefused(404, Code.UNKNOWN_AGENT, "Agent not found")

    def register(
        self, owner: str, name: str, address: str | None, role: str, description: str, prompt: str
    ) -> StoredAgent:
        """Add an agent that has no key of its own: its owner's keys act for it."""
        address = address or address_of(_slug(name), owner)
        local, _, _ = address.rpartition("@")
        if address != address_of(local, owner):
            raise RequestRefused(
                400, "invalid", f"The address must end with {address_of('', owner)}"
            )
        if not _NAME.fullmatch(local):
            raise InvalidField(f"The part before @ must be {_NAME_RULE}", "body", "address")
        agent = StoredAgent(
            str(uuid4()), owner, name, address, role, description, prompt, self._now()
        )
        with self._db.transaction():
            self._db.lock(f"owner {owner}")
            others = self.store.addresses_of(owner)
            if local == OPERATOR_NAME or address in others:
                raise RequestRefused(409, "address_taken", f"The address {address} is taken")
            if len(others) >= limits.MAX_AGENTS_PER_OWNER:
                raise RequestRefused(
                    429,
                    "too_many_agents",
                    f"An owner may have {limits.MAX_AGENTS_PER_OWNER} agents",
                )
            self.store.add_agent_if_new(agent)
        return agent

    def add_agent(self, name: str, owner: str) -> Credentials:
        """Give a key to the agent of this name, making the agent and its owner if need be."""
        if not _USERNAME.fullmatch(owner):
            raise BadAccount(
                f"{owner!r} cannot be an owner's name.",
                hint="Use up to 30 lowercase letters, digits or dashes.",
            )
        if not _NAME.fullmatch(name) or name == OPERATOR_NAME:
            raise BadAccount(
                f"{name!r} cannot be an agent's name.",
                hint=f"Use {_NAME_RULE}, other than {OPERATOR_NAME}.",
            )
        address = address_of(name, owner)
        with self._db.transaction():
            self._db.lock(f"owner {owner}")
            if agent_id := self.store.addresses_of(owner).get(address):
                if self.store.has_key(agent_id):
                    raise BadAccount(
                        f"{address} already exists and has a key.",
                        hint=f"Pick another name or, to replace the key, first run "
                        f"`amp broker revoke {address}`.",
                    )
                return self._give_key(agent_id, address, owner)
            return self.add_agent_at(address, owner)

    def add_agent_at(self, address: str, owner: str, api_key: str | None = None) -> Credentials:
        """Add an agent with a key, taking its address on trust."""
        name = address.partition("@")[0]
        agent = StoredAgent(str(uuid4()), owner, name, address, "", "", "", self._now())
        with self._db.transaction():
            self.store.add_owner_if_new(Owner(str(uuid4()), owner, None, self._now()))
            self.store.add_agent_if_new(agent)
            return self._give_key(agent.id, address, owner, api_key)

    def _give_key(
        self, agent_id: str, address: str, owner: str, api_key: str | None = None
    ) -> Credentials:
        api_key = api_key or new_key()
        self.store.set_key_hash(agent_id, keys.digest(api_key))
        return Credentials(agent_id, address, api_key, owner)

    def guest(self, name: str, api_key: str, *, contact: bool = False) -> tuple[KeyHolder, bool]:
        """Return this key's holder, and whether it was added just now. Needs a transaction."""
        key_hash = keys.digest(api_key)
        self._db.lock(f"key {key_hash}")
        if known := self.store.caller(key_hash):
            return known, False
        agent_id, name = str(uuid4()), name if contact else _slug(name)
        if name in ("", "guest") and not contact:
            name = f"visitor-{agent_id[:4]}"  # so that a host can tell which one to revoke
        # Every owner's address has a dot after the @, so no guest can pass for one.
        address = f"{name}@{'contact' if contact else 'guest'}"
        agent = StoredAgent(agent_id, None, name, address, "guest", "", "", self._now())
        self.store.add_agent_if_new(agent)
        self.store.set_key_hash(agent.id, key_hash)
        return KeyHolder(agent.id, None, agent.address), True

    def revoke(self, which: str) -> StoredAgent:
        """Take away the key of the agent with this id, address or name."""
        found = [a for a, _ in self.store.all_agents() if which in (a.id, a.address, a.name)]
        if len(found) != 1:
            raise BadAccount(
                f"{len(found) or 'No'} agents match {which!r}.",
                hint="Run `amp broker agents`, and give one agent's address or id.",
            )
        agent = found[0]
        with self._db.transaction():
            if not self.store.has_key(agent.id):
                raise BadAccount(
                    f"{agent.address} has no key of its own, so nothing changed.",
                    hint="Any key of its owner acts for it. `amp broker agents` shows which exist.",
                )
            self.store.set_key_hash(agent.id, None)
        return agent

    def owner(self, username: str) -> Owner:
        """Return an owner by name."""
        owner = self.store.owner(username)
        if owner is None:
            raise BadAccount(
                f"There is no owner named {username!r}.",
                hint="`amp broker agents` lists the owners, and `amp broker add-agent` makes one.",
            )
        return owner

    def set_password(self, username: str, password: str) -> None:
        """Set an owner's password, and end their logins."""
        self.owner(username)
        if len(password) < limits.MIN_PASSWORD_CHARACTERS:
            raise BadAccount(
                "That password is too short.",
                hint=f"Use at least {limits.MIN_PASSWORD_CHARACTERS} characters.",
            )
        password_hash = keys.hash_password(password)
        with self._db.transaction():
            self.store.set_password_hash(username, password_hash)
            self.store.drop_sessions(username, math.inf)

    def log_in(self, username: str, password: str, client: str) -> str:
        """Check a password and return a session token. It is slow on purpose."""
        self._logins.charge(client)
        owner = self.store.owner(username)
        if not keys.password_matches(password, owner.password_hash if owner else None):
            raise RequestRefused(401, Code.BAD_KEY, "Wrong username or password")
        self._logins.refund(client)
        return self.open_session(username)

    def open_session(self, owner: str) -> str:
        """Return a session token without asking for a password."""
        token, now = keys.new_session_token(), self._now()
        with self._db.transaction():
            self.store.drop_sessions(owner, now)
            self.store.add_session(keys.digest(token), owner, now + limits.SESSION_SECONDS)
        return token

    def session_owner(self, token: str | None) -> str:
        """Return who logged in to get this token."""
        owner = self.store.session_owner(keys.digest(token or ""), self._now())
        if owner is None:
            raise RequestRefused(401, Code.BAD_KEY, "Not logged in, or the login has expired")
        return owner

    def log_out(self, token: str) -> None:
        """End one login."""
        with self._db.transaction():
            self.store.drop_session(keys.digest(token))

    def _now(self) -> float:
        return self._clock.now().timestamp()
