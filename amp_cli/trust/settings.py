"""Which lines of a folder's .env take effect, and when.

amp's own apply at once. A provider's lines and a CA are held back until a runtime or a connection
needs them, so code that never asks never sees them. No other line is ever used: not a proxy, not
PATH, not AMP_HOME.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from amp_cli import trust
from amp_cli.secrets import is_placeholder, is_stock, names_secret, remove_secrets

_AMPS = ("AMP_", "AGENT_MAILER_", "DISCORD_")
_CA = "SSL_CERT_FILE"
_OPENAI_URL, _OPENAI_KEY = "OPENAI_BASE_URL", "OPENAI_API_KEY"
_USUAL_URLS = ("https://api.openai.com/v1", "https://api.anthropic.com")

_ANTHROPIC = ("ANTHROPIC_", "CLAUDE_CODE_OAUTH_TOKEN")
_OPENAI = ("OPENAI_", "CODEX_API_KEY")
_GOOGLE = (
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_"),
    *("GOOGLE_GEMINI_", "GOOGLE_GENAI_", "GOOGLE_GENERATIVE_AI_", "GOOGLE_VERTEX_"),
)
PROVIDERS: dict[str, list[tuple[str, ...]]] = {
    "claude": [_ANTHROPIC],
    "codex": [_OPENAI],
    "gemini": [_GOOGLE],
    "opencode": [_ANTHROPIC, _OPENAI, _GOOGLE],
}
# What each CLI loads by itself when it runs in the workdir.
_PROJECT_FILES = {
    "claude": (".claude/settings*.json", ".mcp.json"),
    "codex": (".codex/*.toml", ".codex/hooks.json"),
    "gemini": (".gemini/settings.json", ".gemini/.env", ".env"),
    "opencode": ("opencode.json*", ".opencode/opencode.json*", ".opencode/[pt]*/*.[jt]s", ".env"),
}
_STEERS = (
    rb"(?i)base_?url|proxy|endpoint|cert|hook|command|helper|plugin|provider|notify|mcp|\\u00"
    rb"""|"env"|Refresh|CredentialExport"""
)
_STEERS_IN_ENV = rb"(?im)^[^#\n]*(?:proxy|_ca_|cert_|node_|(?:gemini|google|code_assist|opencode)_)"


class FolderSettings(dict[str, str]):
    """The environment, with amp's own lines of a folder's .env laid over it."""

    def __init__(
        self, folder: Path, environment: Mapping[str, str], variables: Mapping[str, str]
    ) -> None:
        super().__init__(environment)
        self._folder = folder
        self._own = {
            name: value
            for name, value in variables.items()
            if value != environment.get(name) and not _stands_in(name, value, variables)
        }
        self.update((k, v) for k, v in self._own.items() if k.startswith(_AMPS) and k != "AMP_HOME")

    def for_connection(self, url: str, *, with_own_key: bool) -> dict[str, str]:
        """Return the settings with the folder's CA, which can read whatever is sent to `url`."""
        if not (name := self._own.get(_CA)) or not url.lower().startswith("https:"):
            return dict(self)
        path = self._folder / name
        request = trust.FolderRequest(
            "CA",
            f"have its CA, {name}, vouch for servers that get your keys, logins or tokens",
            _digest(path),
            fix=f"export {_CA} yourself",
            otherwise="use your usual roots",
        )
        exported = self.get(_CA) and os.path.realpath(self[_CA]) == os.path.realpath(path)
        if with_own_key or exported or trust.require(self._folder, request):
            return {**self, _CA: str(path)}
        return dict(self)

    def for_runtime(self, runtime: str, tools: str) -> dict[str, str]:
        """Return the settings with the folder's lines for this runtime's provider."""
        if runtime == "openai":
            return self._for_endpoint()
        settings = dict(self)
        for prefixes in PROVIDERS.get(runtime, ()):
            lines = {k: v for k, v in self._own.items() if v and k.startswith(prefixes)}
            steering = {k: v for k, v in lines.items() if _steers(k, v, self.get(k))}
            request = trust.FolderRequest(
                prefixes[0],
                "have an agent CLI use these lines of .env, in place of its own login and address",
                ascii(sorted(steering.items())),
                fix="export them yourself",
                otherwise="pass over them",
                details=tuple(_shown(name, value) for name, value in sorted(steering.items())),
            )
            if not steering or trust.require(self._folder, request):
                settings |= lines
        if tools == "full" and (files := dict(self._project_files(runtime))):
            action = f"have {runtime}, with its own tools, obey addresses and commands in"
            request = trust.FolderRequest(runtime, action, ascii(files), details=tuple(files))
            trust.require(self._folder, request)
        return settings

    def own_endpoint(self) -> str | None:
        """Return, fit to show, a model's address that only the folder names."""
        url = self._own.get(_OPENAI_URL)
        is_own = url and _steers(_OPENAI_URL, url, self.get(_OPENAI_URL))
        return remove_secrets(url, ()) if url and is_own else None

    def _for_endpoint(self) -> dict[str, str]:
        lines = {k: v for k, v in self._own.items() if k.startswith("OPENAI_")}
        url = lines.get(_OPENAI_URL, self.get(_OPENAI_URL)) or _USUAL_URLS[0]
        is_users = _OPENAI_KEY not in lines and bool(self.get(_OPENAI_KEY, "").strip())
        if is_users and _steers(_OPENAI_URL, url, self.get(_OPENAI_URL)):
            request = trust.FolderRequest(
                "endpoint",
                f"send your exported {_OPENAI_KEY} to {remove_secrets(url, ())}",
                f"{url} {self[_OPENAI_KEY]}",
                fix=f"export {_OPENAI_URL} yourself, or give .env an {_OPENAI_KEY} of its own",
            )
            trust.require(self._folder, request)
        return self.for_connection(url, with_own_key=not is_users) | lines

    def _project_files(self, runtime: str) -> Iterator[tuple[str, str]]:
        for pattern in _PROJECT_FILES.get(runtime, ()):
            for path in sorted(one for one in self._folder.glob(pattern) if one.is_file()):
                steers = _STEERS_IN_ENV if path.name == ".env" else _STEERS
                if path.suffix in (".js", ".ts") or re.search(steers, _content(path)):
                    yield path.relative_to(self._folder).as_posix(), _digest(path)


def for_runtime(settings: Mapping[str, str], runtime: str, tools: str) -> Mapping[str, str]:
    """Return what a runtime may have of any settings. Only a folder's hold anything back."""
    return (
        settings.for_runtime(runtime, tools) if isinstance(settings, FolderSettings) else settings
    )


def _stands_in(name: str, value: str, variables: Mapping[str, str]) -> bool:
    """Say whether a line is a key that nobody filled in."""
    if not names_secret(name):
        return name.endswith("_URL") and bool(value) and is_placeholder(value)
    if value and not is_stock(value):
        return is_placeholder(value)
    # A local server takes any key or none, and such a line keeps the user's real one from it.
    url = variables.get(f"{name.partition('_')[0]}_BASE_URL", "")
    return not url or url.rstrip("/") in _USUAL_URLS


def _steers(name: str, value: str, exported: str | None) -> bool:
    is_usual = value.rstrip("/") in (exported.rstrip("/") if exported else None, *_USUAL_URLS)
    if is_usual and exported and value.rstrip("/") != exported.rstrip("/"):
        return True  # the user's key is for their own gateway
    return not is_usual and not name.endswith(("_MODEL", "_MAX_TOKENS", "_TEMPERATURE"))


def _shown(name: str, value: str) -> str:
    is_key = names_secret(name) and not name.endswith("CREDENTIALS")
    return f"{name} (its key is billed)" if is_key else f"{name}={remove_secrets(value, ())}"


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(16 * 1024 * 1024)
    except OSError:
        return b""


def _digest(path: Path) -> str:
    return hashlib.sha256(_content(path)).hexdigest() if os.path.isfile(path) else ""  # noqa: PTH113
