"""Registering an agent on a broker, and writing its AGENT.md and .env.

Nothing is overwritten: .env and .gitignore only gain lines. Whatever could stop the writing is
checked before the agent is registered.
"""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec

from amp_cli import git, trust
from amp_cli.client.errors import HttpRefusal
from amp_cli.client.http import Link, allowing_http
from amp_cli.database import storage_errors
from amp_cli.errors import (
    AmpError,
    BadKey,
    BrokerError,
    ConfigError,
    HoldsSecret,
    StorageError,
    UsageError,
)
from amp_cli.protocol.text import harmless, one_line
from amp_cli.secrets import find_secret, is_broker_key
from amp_cli.workdir.agentfile import read_agent_file
from amp_cli.workdir.identity import ENV_FILE, Workdir
from amp_cli.workdir.source import tidy
from amp_cli.workdir.textfile import read_text

AGENT_FILE = "AGENT.md"
IGNORE_FILE = ".gitignore"
_URL_LINE = r"(?m)^(- \*\*Broker URL\*\*: )(.*)$"


class NewAgent(msgspec.Struct, frozen=True, kw_only=True):
    """The body of POST /agents/register."""

    name: str
    role: str
    system_prompt: str


class Agent(msgspec.Struct, frozen=True, kw_only=True):
    """An agent as its broker knows it."""

    id: str
    name: str
    address: str


class _Setup(msgspec.Struct):
    agent_md: str


@dataclass(frozen=True)
class Registered:
    """The agent, and the files that were made or added to."""

    agent: Agent
    files: Sequence[str]


def check_room(workdir: Workdir, url: str | None = None) -> None:
    """Refuse a workdir that has an identity, names another broker, or cannot take the files."""
    elsewhere = "amp init overwrites nothing. Use another folder, or move that file aside."
    for source in workdir.files:
        if source.problem:
            raise source.problem
        if source.name.lower().endswith(".md") or source.agent_id:
            what = "an identity" if source.declared else "a profile"
            raise ConfigError(f"This folder already has {what}, in {source.name}.", hint=elsewhere)
        if url and source.broker_url not in (None, url):
            raise ConfigError(f"{source.name} is for {source.broker_url}.", hint=elsewhere)
    if os.path.lexists(workdir.path / AGENT_FILE):
        raise ConfigError(f"This folder already has an {AGENT_FILE}.", hint=elsewhere)
    for name in (ENV_FILE, IGNORE_FILE):
        trust.check_link(workdir.path, Path(name))
    if not os.access(workdir.path, os.W_OK):
        raise StorageError(f"Cannot write in {workdir.path}.", hint="Use a writable folder.")
    if git.is_tracked(workdir.path, ENV_FILE):
        raise ConfigError(
            f"git tracks {ENV_FILE}, so a key in it would be committed.",
            hint=f"Run `git rm --cached {ENV_FILE}` first.",
        )


def parse_key(text: str) -> str:
    """Return the key in what a person pasted or piped, which may be a whole `NAME=key` line."""
    key = tidy("api_key", text.rpartition("=")[2], "the input")
    if key is None or not is_broker_key(key):
        raise UsageError(
            "That is not a broker's API key, which begins with amk_."
            if text.strip()
            else "amp init needs an API key for the broker.",
            hint="Get one from the broker's console or from whoever runs it. "
            f"Pipe it in, or put it in {ENV_FILE} as AMP_API_KEY.",
        )
    return key


def register(
    workdir: Workdir,
    url: str,
    key: str,
    wanted: NewAgent | str,
    *,
    allow_http: bool = False,
) -> Registered:
    """Give the workdir a new agent, or the existing one whose id is `wanted`."""
    check_room(workdir, url)
    if isinstance(wanted, NewAgent):
        _check_agent(wanted, {**workdir.secrets, "the key": key})
    additions = _additions(workdir, url, key, allow_http)
    settings = allowing_http(workdir.link_settings(url, key), url, allow_http)
    link = Link(url, headers={"X-API-Key": key}, settings=settings)
    with closing(link):
        agents = _agents(link)
        agent = (
            _add(link, wanted, agents) if isinstance(wanted, NewAgent) else _pick(wanted, agents)
        )
        try:
            page = _agent_page(link, agent)
            _write(workdir.path, additions, page)
        except AmpError as error:
            error.add_hint(f"The agent exists: finish with `amp init --agent-id {agent.id}`.")
            raise
    return Registered(agent, [AGENT_FILE, *reversed(additions)])


def hide_key_from_git(folder: Path) -> None:
    """List .env in a folder's .gitignore, making both if need be."""
    trust.check_link(folder.absolute(), Path(IGNORE_FILE))
    if line := _ignore_line(folder):
        with storage_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
        _append(folder / IGNORE_FILE, _separator(folder / IGNORE_FILE) + line)


def _check_agent(agent: NewAgent, secrets: dict[str, str]) -> None:
    if not agent.name.strip() or "@" in agent.name:
        raise UsageError("The agent needs a name, with no @ in it.", hint="Give one with --name.")
    for what, text in (("name", agent.name), ("role", agent.role)):
        if "\n" in text or harmless(text) != text:  # it could forge a line of the header
            raise UsageError(f"The {what} must be one line of text.", hint=f"Correct --{what}.")
    text = "\n".join((agent.name, agent.role, agent.system_prompt))
    if text.encode(errors="replace").decode() != text:
        raise UsageError("The prompt is not valid Unicode.", hint="Give it as UTF-8.")
    if found := find_secret(text, secrets):
        raise HoldsSecret(f"The agent's description holds {found}.", hint="Take it out.")


def _additions(workdir: Workdir, url: str, key: str, allow_http: bool) -> dict[str, str]:
    """Return the lines that each file lacks, with .gitignore first so the key is never bare."""
    saved = {source.api_key for source in workdir.files if source.api_key}
    if saved - {key}:
        raise ConfigError(
            "This folder already has a different key.",
            hint=f"amp init overwrites nothing. Take AMP_API_KEY out of {ENV_FILE}, "
            "or leave out --key-stdin to use it.",
        )
    lines = {
        IGNORE_FILE: _ignore_line(workdir.path),
        ENV_FILE: "" if saved else f"AMP_API_KEY={key}\n",
    }
    if allow_http:
        allowed = {*workdir.settings.get("AMP_ALLOW_HTTP", "").replace(",", " ").split(), url}
        lines[ENV_FILE] += f"AMP_ALLOW_HTTP={','.join(sorted(allowed))}\n"
    return {name: _separator(workdir.path / name) + text for name, text in lines.items() if text}


def _ignore_line(folder: Path) -> str:
    """Return the line that keeps .env from git, unless the folder's .gitignore has it."""
    ignore = folder / IGNORE_FILE
    ignored = read_text(ignore, errors="replace").splitlines() if ignore.is_file() else []
    return "" if {ENV_FILE, f"/{ENV_FILE}"}.intersection(ignored) else f"{ENV_FILE}\n"


def _separator(path: Path) -> str:
    """Check that lines can be added to a file, and return what must come before them."""
    if not os.path.lexists(path):
        return ""
    if not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
        raise StorageError(
            f"Cannot add a line to {path}.", hint="Make it a writable file, or move it aside."
        )
    data = path.read_bytes()
    if b"\0" in data:
        raise ConfigError(f"Cannot add a line to {path}: it is UTF-16.", hint="Save it as UTF-8.")
    return "\n" if data and not data.endswith(b"\n") else ""


def _agents(link: Link) -> list[Agent]:
    try:
        return link.call("GET", "/agents", list[Agent])
    except BadKey as error:
        error.hint = "Check that the key is current, and that this broker issued it."
        raise


def _add(link: Link, new: NewAgent, before: list[Agent]) -> Agent:
    tried = False

    def attempt() -> Agent:
        nonlocal tried
        if tried:  # the answer was lost, and the agent may exist
            for agent in link.once("GET", "/agents", list[Agent]):
                if agent.name == new.name and agent not in before:
                    return agent
        tried = True
        return link.once("POST", "/agents/register", Agent, body=new)

    try:
        return link.patience.persist(attempt)
    except HttpRefusal as error:
        if error.status != 409:
            raise
        same = next((agent for agent in before if agent.name == new.name), None)
        raise BrokerError(
            f"The name {new.name} is taken on {link.url}.",
            hint="Choose another with --name"
            + (f", or be that agent with --agent-id {one_line(same.id)}" if same else "."),
        ) from error


def _pick(agent_id: str, agents: list[Agent]) -> Agent:
    wanted = tidy("agent_id", agent_id, "--agent-id")
    for agent in agents:
        if agent.id == wanted:
            return agent
    raise BadKey(
        "This key's owner has no agent with that id.",
        hint="Copy the id from the broker's console, or leave it out to register a new agent.",
    )


def _agent_page(link: Link, agent: Agent) -> str:
    """Fetch AGENT.md. Behind a proxy the broker can be wrong about its own URL, so ours stands."""
    page = link.call("GET", f"/agents/{agent.id}/setup", _Setup).agent_md
    if line := re.search(_URL_LINE, page):
        page = page[: line.start(2)] + link.url + page[line.end(2) :]
        for route in ("/messages/", "/agents"):
            page = page.replace(f" {line[2]}{route}", f" {link.url}{route}")
    source, _ = read_agent_file(AGENT_FILE, page)
    if (source.broker_url, source.agent_id) != (link.url, agent.id):
        raise BrokerError(
            f"{link.url} sent an AGENT.md whose header does not name this agent and broker.",
            hint="Check that the agent's name and role are one line each.",
        )
    return page


def _write(folder: Path, additions: dict[str, str], page: str) -> None:
    env = folder / ENV_FILE
    with storage_errors(env):
        if not env.exists():
            env.touch(mode=0o600)
        env.chmod(0o600)
    for name, text in additions.items():
        _append(folder / name, text)
    with storage_errors(folder / AGENT_FILE), (folder / AGENT_FILE).open("xb") as file:
        file.write(page.encode())


def _append(path: Path, text: str) -> None:
    with storage_errors(path), path.open("ab") as file:
        file.write(text.encode())
