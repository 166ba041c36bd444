"""The checks of `amp doctor`. A failure does not stop the others, and none changes the workdir."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from amp_cli import git, runtimes
from amp_cli.account.logins import saved_login
from amp_cli.account.registration import Agent
from amp_cli.chat.seats import builtin_broker
from amp_cli.client.errors import HttpRefusal
from amp_cli.client.http import Link
from amp_cli.client.retry import Patience
from amp_cli.errors import AmpError, BrokerError, Exit
from amp_cli.home import data_folder
from amp_cli.protocol.text import one_line
from amp_cli.secrets import is_broker_key, remove_secrets
from amp_cli.skills.command import is_this_program, own_command
from amp_cli.trust import Untrusted
from amp_cli.which import which
from amp_cli.workdir.folders import STATE_FOLDER
from amp_cli.workdir.identity import Identity, Workdir, read_workdir


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. Whatever is not `ok` comes with a fix."""

    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""
    exit_status: Exit = Exit.USAGE  # if it is a failure


class _Health(msgspec.Struct):
    status: str


def examine(path: Path) -> Iterator[Finding]:
    """Check a workdir, yielding each finding as soon as it is known."""
    try:
        workdir = read_workdir(path)
    except AmpError as error:
        yield _failure("identity", error)
    else:
        yield from _account(workdir)
        yield _runtime(workdir)
        yield from list(_exposures(workdir)) or [Finding("files", "ok", "No key is exposed.")]
    yield _command()


def _failure(check: str, error: AmpError) -> Finding:
    return Finding(check, "fail", error.message, error.terminal_hint, error.exit_status)


def _account(workdir: Workdir) -> Iterator[Finding]:
    try:
        identity = workdir.identity()
    except AmpError as error:
        yield _failure("identity", error)
        return
    if identity is None:
        detail = "None, so chats stay on this machine. `amp init` sets one up for a shared broker."
        yield Finding("identity", "ok", detail)
        yield _builtin()
        return

    places = dict.fromkeys(s.name for s in (*workdir.files, *workdir.inherited) if s.declared)
    who = one_line(identity.address or identity.agent_id)
    yield Finding("identity", "ok", f"{who}, from {' and '.join(places)}.")
    check = "broker"
    try:
        link = Link(
            identity.broker_url,
            headers={"X-API-Key": identity.api_key},
            settings=workdir.link_settings(identity.broker_url, identity.api_key),
            patience=Patience(seconds=0),
        )
        with closing(link):
            yield _broker(link)
            check = "key"
            yield from _key(link, workdir, identity)
        check = "login"
        if login := saved_login(identity.broker_url):
            yield Finding("login", "ok", f"Saved for {one_line(login.username)}.")
    except AmpError as error:
        yield _failure(check, error)


def _builtin() -> Finding:
    try:
        with closing(builtin_broker()) as broker:
            Link(broker.url, settings={}, transport=broker.transport).once(
                "GET", "/health", _Health
            )
    except AmpError as error:
        return _failure("broker", error)
    return Finding("broker", "ok", f"Built in, with its data in {data_folder()}.")


def _broker(link: Link) -> Finding:
    began = link.patience.clock.now()
    try:
        link.once("GET", "/health", _Health)
    except HttpRefusal as error:
        raise BrokerError(
            f"{link.url} answers, but not as a broker (HTTP {error.status}).",
            hint="Check the broker URL: it is the broker's root, with no page or route after it.",
        ) from error
    milliseconds = (link.patience.clock.now() - began).total_seconds() * 1000
    return Finding("broker", "ok", f"{link.url} answered in {milliseconds:.0f} ms.")


def _key(link: Link, workdir: Workdir, identity: Identity) -> Iterator[Finding]:
    source = workdir.key_source(identity.broker_url)
    where = source.name if source else ""
    try:
        agent = link.once("GET", f"/agents/{identity.agent_id}", Agent)
    except BrokerError as error:
        shape = "" if is_broker_key(identity.api_key) else ", and does not begin with amk_"
        error.message += f" The key comes from {where}{shape}."
        raise
    yield Finding("key", "ok", f"The broker accepts the key in {where}.")
    if identity.address not in (None, agent.address):
        address = one_line(agent.address)
        detail = f"The broker now calls this agent {address}. Chats are not affected."
        yield Finding("address", "warn", detail, f"Change the saved address to {address}.")


def _runtime(workdir: Workdir) -> Finding:
    try:
        spec = runtimes.choose(
            None, None, settings=workdir.settings, interactive=False, workdir=workdir.path
        )
    except AmpError as error:
        if workdir.settings.get("AMP_RUNTIME") or isinstance(error, Untrusted):
            return _failure("runtime", error)
        # Only a warning, since `amp send` needs none.
        return Finding("runtime", "warn", error.message, error.terminal_hint)
    program = which(spec.name) if spec.name in runtimes.AGENT_CLIS else None
    settings = workdir.settings.for_runtime(spec.name, spec.tools)
    url = settings.get("ANTHROPIC_BASE_URL" if spec.name == "claude" else "OPENAI_BASE_URL")
    url = None if spec.name == "gemini" else url and remove_secrets(url, ())
    about = "".join(f", {one_line(part)}" for part in (spec.model, program, url) if part)
    return Finding("runtime", "ok", f"{spec.name}{about}.")


def _exposures(workdir: Workdir) -> Iterator[Finding]:
    sources = (*workdir.files, *workdir.inherited)
    names = [one.name for one in sources if one.api_key and (workdir.path / one.name).is_file()]
    for name in dict.fromkeys(names):
        if _is_shared(workdir.path / name):
            detail = f"{name} holds a key, and other users of this machine can read it."
            yield Finding("files", "fail", detail, f"Run `chmod 600 {name}`.")
        if git.is_tracked(workdir.path, name):
            fix = f"Run `git rm --cached {name}`, ignore the file, and replace the key."
            yield Finding("files", "fail", f"{name} holds a key, and git tracks it.", fix)
        elif git.is_unignored(workdir.path, name):
            fix = f"Add {Path(name).name} to .gitignore."
            if name.lower().endswith(".md"):
                fix = f"Take the key out of {name}, and put it in .env as AMP_API_KEY."
            yield Finding("files", "fail", f"{name} holds a key, and git does not ignore it.", fix)
    for folder in (workdir.path / STATE_FOLDER, data_folder() / "logins"):
        if _is_shared(folder):
            detail = f"{folder} holds tokens, and other users of this machine can open it."
            yield Finding("files", "warn", detail, f"Run `chmod 700 {shlex.quote(str(folder))}`.")


def _is_shared(path: Path) -> bool:
    try:
        return sys.platform != "win32" and bool(path.stat().st_mode & 0o077)
    except OSError:
        return False


def _command() -> Finding:
    found = which("amp")
    if is_this_program("amp"):
        return Finding("command", "ok", f"`amp` is {found}.")
    detail = f"`amp` on PATH is another program, {found}." if found else "`amp` is not on PATH."
    fix = f"Type `{own_command()}` wherever the docs say `amp`, or put its folder first on PATH."
    return Finding("command", "warn", detail, fix)
