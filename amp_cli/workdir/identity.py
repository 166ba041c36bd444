"""A workdir's settings, secrets and profile, and the identity that its files add up to.

Flags beat files, and files beat inherited variables, which fill gaps. Files must agree with each
other. A key that was saved with one broker's URL is never sent to another host, and a key from
outside the folder goes to an address that only the folder names once the user has said yes.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from amp_cli import trust
from amp_cli.errors import ConfigError
from amp_cli.protocol.urls import is_loopback
from amp_cli.secrets import KEY_PREFIX, KEY_SHAPE, exported_secrets, is_broker_key, secret_values
from amp_cli.trust.settings import FolderSettings
from amp_cli.workdir.agentfile import read_agent_file
from amp_cli.workdir.envfile import EnvFile, parse_env, variable_sources
from amp_cli.workdir.folders import CONTACTS_FILE, STATE_FOLDER
from amp_cli.workdir.source import Source, make_source, unwrap
from amp_cli.workdir.textfile import read_text

ENV_FILE = ".env"
PARENT_ENV_FILE = "../.env"
ENVIRONMENT = "the environment"
_AGENT_FILES = (
    ("AGENT.md", "agent.md", "Agent.md", "AGENT.MD"),
    ("SOUL.md", "soul.md", "Soul.md", "SOUL.MD"),
)
_CONFIG_FILES = (".agent-mailer/config.toml", ".amp-team/credentials.json")


class Identity(Struct, frozen=True, kw_only=True):
    """An agent on a broker. The address may be stale: the broker's member list is the truth."""

    broker_url: str
    agent_id: str
    address: str | None
    api_key: str

    def __repr__(self) -> str:
        return f"Identity({self.agent_id!r})"  # without the key


class Workdir(Struct, frozen=True, kw_only=True):
    """A folder as it was when it was read."""

    path: Path
    settings: FolderSettings
    secrets: Mapping[str, str]  # where each was found, to its value
    profile: str  # AGENT.md or SOUL.md, as the agent's prompt shows it
    files: Sequence[Source]  # in order of precedence
    inherited: Sequence[Source]  # the parent folder's .env, then the environment

    def __repr__(self) -> str:
        return f"Workdir({self.path!r})"  # its fields hold secrets

    def identity(
        self, *, broker_url: str | None = None, agent_id: str | None = None
    ) -> Identity | None:
        """Return the identity, or None if there is no trace of one. The arguments are flags."""
        flags = make_source("the command line", {"broker_url": broker_url, "agent_id": agent_id})
        if not any(source.declared for source in (flags, *self.files, *self.inherited)):
            self._refuse_subfolder()
            return None
        url = self.broker_url(broker_url)
        if flags.problem:
            raise flags.problem
        # Variables that were set for another broker have nothing to say about this one.
        inherited = [source for source in self.inherited if source.broker_url in (None, url)]
        files = self.files if self._files_are_for(url) else []
        agent = flags.agent_id or _agreed("agent_id", files) or _first("agent_id", inherited)
        source = self._key_source(url)
        key = source.api_key if source else None
        if not (url and agent and source and key):
            raise self._incomplete(url, agent, key)
        self._may_send(source, url, flags.broker_url)
        same_agent = [one for one in (*files, *inherited) if one.agent_id in (None, agent)]
        address = _first("address", same_agent)
        return Identity(broker_url=url, agent_id=agent, address=address, api_key=key)

    def broker_url(self, flag: str | None = None) -> str | None:
        """Return the broker that the flag or else the workdir names, if any."""
        flags = make_source("the command line", {"broker_url": flag})
        _raise_problems([flags])
        if flags.broker_url:
            return flags.broker_url
        _raise_problems(self.files)
        if url := _agreed("broker_url", self.files):
            return url
        variables = [source for source in self.inherited if source.name == ENVIRONMENT]
        _raise_problems(variables)
        return _agreed("broker_url", variables)

    def api_key(self, url: str) -> str | None:
        """Return the key for the broker at `url`, to guard it. Use `key_source` to send it."""
        source = self._key_source(url)
        return source.api_key if source else None

    def key_source(self, url: str, flag: str | None = None) -> Source | None:
        """Return the place whose key is meant for the broker at `url`, if there is one."""
        if source := self._key_source(url):
            self._may_send(source, url, flag)
        return source

    def link_settings(self, url: str, key: str | None = None) -> Mapping[str, str]:
        """Return the settings for sending `key`, or else a login or a token, to a broker."""
        is_own = key is not None and any(source.api_key == key for source in self.files)
        return self.settings.for_connection(url, with_own_key=is_own)

    def _may_send(self, source: Source, url: str, flag: str | None) -> None:
        named = [one.broker_url for one in self.inherited if one.name in (source.name, ENVIRONMENT)]
        if source in self.files or flag or url in named:
            return
        request = trust.FolderRequest(
            "broker",
            f"send the key in {source.name} to {url}",
            f"{url} {source.api_key}",
            fix=f"set AMP_BROKER_URL={url} in {source.name}",
        )
        trust.require(self.path, request)

    def _refuse_subfolder(self) -> None:
        """The built-in broker is not what someone inside an agent's workdir expects."""
        if self.files or os.path.exists(self.path / STATE_FOLDER / "chats.db"):  # noqa: PTH110
            return
        for folder in self.path.parents:
            reader = _Reader(folder, follow_links=False)
            with suppress(ConfigError):  # it may well be someone else's
                if any(source.agent_id for source in reader.sources()[0]):
                    break
        else:
            return
        raise ConfigError(
            f"This folder has no identity, but it is inside the workdir {folder}, which has.",
            hint="Use that workdir. To stay on the built-in broker, put an empty AGENT.md here.",
            cli_hint="Run amp there, or name it with -C. "
            "To stay on the built-in broker, put an empty AGENT.md here.",
        )

    def _key_source(self, url: str | None) -> Source | None:
        _raise_problems(self.files)
        ours = self._files_are_for(url)
        keyed = [source for source in self.files if source.api_key and ours]
        # AGENT.md's copy of a key is the oldest, and another product's key the least likely.
        keyed.sort(key=lambda one: (not is_broker_key(one.api_key), one.name.lower()[-3:] == ".md"))
        inherited = [
            source
            for source in self.inherited
            if is_broker_key(source.api_key)
            and (source.broker_url == url or (source.broker_url is None and ours))
        ]
        if keyed and all(source.broker_url != url for source in self.files):
            for source in inherited:
                if url and source.broker_url == url and source.api_key != keyed[0].api_key:
                    raise ConfigError(
                        f"{keyed[0].name} has a key, but {url} comes with another key in "
                        f"{source.name}.",
                        hint=f"Put AMP_BROKER_URL beside the key in {ENV_FILE}, or remove one key.",
                    )
        return next(iter(keyed + inherited), None)

    def _files_are_for(self, url: str | None) -> bool:
        # A flag may point at a tunnel or another port of this machine: the key stays here.
        agree = all(source.broker_url in (None, url) for source in self.files)
        return url is None or agree or is_loopback(url)

    def _incomplete(self, url: str | None, agent_id: str | None, key: str | None) -> ConfigError:
        _raise_problems(self.inherited)
        everywhere = (*self.files, *self.inherited)
        other = next((one for one in everywhere if one.broker_url not in (None, url)), None)
        if url and not key and other and any(one.api_key for one in everywhere):
            return ConfigError(
                f"There is no key for {url}: the one here goes with {other.broker_url}, "
                f"says {other.name}.",
                hint=f"Put a key for {url} in {ENV_FILE} as AMP_API_KEY, with that URL in AGENT.md."
                " A second broker needs a folder of its own.",
            )
        page = next((one.name for one in self.files if one.name.lower().endswith(".md")), None)
        fixes = {
            "broker URL": (url, f"`- **Broker URL**: https://...` atop {page or 'AGENT.md'}"),
            "agent id": (agent_id, f"`- **Agent ID**: ...` atop {page or 'AGENT.md'}"),
            "API key": (key, f"`AMP_API_KEY=amk_...` in {ENV_FILE}"),
        }
        missing = {what: fix for what, (value, fix) in fixes.items() if not value}
        found = " and ".join(dict.fromkeys(one.name for one in everywhere if one.declared))
        hint = f"Put {', and '.join(missing.values())}."
        return ConfigError(
            f"The identity in {found or 'the command line'} has no {' and no '.join(missing)}.",
            hint=hint,
            cli_hint="" if agent_id else f"{hint} `amp init` registers a new agent.",
        )


def read_workdir(path: Path) -> Workdir:
    """Read a workdir. A faulty identity is raised later, by `Workdir.identity`."""
    path = path.absolute()
    reader = _Reader(path)
    files, pages, env = reader.sources()
    if env.problem:
        raise env.problem

    inherited = []
    others = (one for one in files if one.name != ENV_FILE)
    if any(one.declared or one.agent_id or one.name in _CONFIG_FILES for one in others):
        with suppress(ConfigError):  # the parent folder may well be someone else's
            inherited = [
                Source(source.name, source.broker_url, api_key=source.api_key)
                for source in reader.env_file(PARENT_ENV_FILE).sources
            ]
    environment = dict(os.environ)
    inherited += variable_sources(ENVIRONMENT, environment)
    reader.keep(_exported(tuple(environment.items())), ENVIRONMENT)
    if os.path.exists(path / STATE_FOLDER / CONTACTS_FILE):  # noqa: PTH110
        from amp_cli.workdir.contacts import saved_links

        links = [pair for pair in saved_links(path).items() if pair[1].secret]
        reader.keep(((f"the link of {name}", link.secret) for name, link in links), "the contacts")

    pages.sort(key=lambda page: not page[0].declared)
    return Workdir(
        path=path,
        settings=FolderSettings(path, environment, env.variables),
        secrets=reader.secrets,
        profile=pages[0][1] if pages else "",
        files=files,
        inherited=inherited,
    )


@lru_cache(maxsize=1)  # a server or a team reads its workdir afresh for every call
def _exported(variables: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    return tuple(exported_secrets({name: unwrap(value) for name, value in variables}))


class _Reader:
    """Reads a workdir's files, noting every secret that it passes."""

    def __init__(self, path: Path, *, follow_links: bool = True) -> None:
        self._path = path
        self._follow_links = follow_links
        self._values: set[str] = set()
        self.secrets: dict[str, str] = {}

    def sources(self) -> tuple[list[Source], list[tuple[Source, str]], EnvFile]:
        """Return what each file says, in order of precedence; the profiles; and the .env."""
        pages = [page for spellings in _AGENT_FILES if (page := self.agent_file(spellings))]
        env = self.env_file(ENV_FILE)
        configs = [_config_source(one, text) for one in _CONFIG_FILES if (text := self.read(one))]
        others = [*env.sources, *configs]
        for index, (source, profile) in enumerate(pages):
            # Other tools give a SOUL.md an id too. It is ours if the rest of an identity is here.
            rest = [*(one for one, _ in pages if one is not source), *others]
            bare = not (source.broker_url or is_broker_key(source.api_key) or source.problem)
            taken = any(one.agent_id not in (None, source.agent_id) for one in rest)
            if bare and source.name.lower() == "soul.md":
                kept = Source(source.name) if taken else source._replace(declared=False)
                pages[index] = kept, profile
        return [*(source for source, _ in pages), *others], pages, env

    def read(self, name: str) -> str | None:
        text = self._text(name)
        self._keep_keys(text or "", name)
        return text

    def agent_file(self, spellings: Iterable[str]) -> tuple[Source, str] | None:
        for name in spellings:
            if (text := self.read(name)) is not None:
                return read_agent_file(name, text)
        return None

    def env_file(self, name: str) -> EnvFile:
        if not (text := self._text(name)):
            return EnvFile()
        env = parse_env(name, text)
        self.keep((*secret_values(env.variables), *secret_values(env.unread)), name)
        self._keep_keys(text, name)  # an old key in a comment may still work
        return env

    def keep(self, secrets: Iterable[tuple[str, str]], where: str) -> None:
        for what, value in secrets:
            if value not in self._values:
                self._values.add(value)
                label = f"{what} in {where}"
                if label in self.secrets:
                    label = f"{what} (number {len(self.secrets) + 1}) in {where}"
                self.secrets[label] = value

    def _keep_keys(self, text: str, where: str) -> None:
        if KEY_PREFIX in text:
            self.keep((("the key", key) for key in re.findall(KEY_SHAPE, text)), where)

    def _text(self, name: str) -> str | None:
        # Path's own tests can raise, and most of these names are not there.
        if not os.access(place := f"{self._path}{os.sep}{name}", os.F_OK):
            if os.access(f"{place}.txt", os.F_OK):
                self._refuse_misnamed(name)
            return None
        file = self._path / name
        if os.path.isdir(file):  # noqa: PTH112 (a virtual environment is often called .env)
            return None
        if name != PARENT_ENV_FILE and (request := trust.link_request(self._path, file)):
            if not self._follow_links:
                return None
            trust.require(self._path, request)
        # Prose goes to a model. The values in other files are ASCII in any legacy encoding.
        return read_text(file, errors="strict" if file.suffix.lower() == ".md" else "replace")

    def _refuse_misnamed(self, name: str) -> None:
        """Notepad adds .txt and Explorer hides it, so the owner sees the right name."""
        file = self._path / f"{name}.txt"
        if not os.path.isfile(file):  # noqa: PTH113
            return
        is_env = name.endswith(ENV_FILE)
        if is_env and not parse_env(name, read_text(file, errors="replace")).is_for_amp:
            return  # another program's template
        raise ConfigError(
            f"There is no {name}, but there is {name}.txt: an editor may have added the .txt.",
            hint=f"Rename it to {name}, or to something else if it is not meant for amp.",
        )


def _config_source(name: str, text: str) -> Source:
    if name.endswith(".toml"):
        from tomllib import loads
    else:
        from json import loads
    try:
        return make_source(name, dict(loads(text)))
    except (ValueError, TypeError, RecursionError) as error:
        place = re.search(r"line \d+", str(error))
        problem = ConfigError(
            f"{name} is not valid {Path(name).suffix[1:].upper()}"
            + (f" (at {place[0]})." if place else "."),
            hint="Correct it, or move it aside. Each text value needs straight double quotes.",
        )
        return Source(name, declared=True, problem=problem)


def _raise_problems(sources: Iterable[Source]) -> None:
    for source in sources:
        if source.problem:
            raise source.problem


def _first(name: str, sources: Iterable[Source]) -> str | None:
    return next(filter(None, (getattr(source, name) for source in sources)), None)


def _agreed(name: str, sources: Sequence[Source]) -> str | None:
    giving = [(getattr(one, name), one.name) for one in sources if getattr(one, name)]
    for value, where in giving[1:]:
        if value != giving[0][0]:
            label = "broker URL" if name == "broker_url" else "agent id"
            raise ConfigError(
                f"The {label} is {giving[0][0]} in {giving[0][1]} but {value} in {where}.",
                hint="Correct or remove the one that is wrong.",
            )
    return _first(name, sources)
