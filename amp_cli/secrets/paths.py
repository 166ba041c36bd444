"""Which files of a workdir a runtime may read or attach."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amp_cli.home import data_folder

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# .git is here because its objects and config can hold whatever the others do.
_PRIVATE_NAME = (
    r"\.env.*|.*\.env|\.dev\.vars|\.amp|\.amp-team|\.agent-mailer|\.git|\.hg|\.svn"
    r"|\.(ssh|gnupg|aws|azure|kube|docker|terraform|claude(\.json)?|codex|gemini|secrets?)"
    r"|[._](netrc|npmrc|pypirc|pgpass|my\.cnf|git-credentials|htpasswd|s3cfg|boto|dockercfg)"
    r"|\.(vault-token|vault_pass.*|terraformrc|sentryclirc|\w+_history)|pgpass\.conf|kubeconfig.*"
    r"|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|ssh_host_\w+_key"
    r"|.*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|kubeconfig|tfvars(\.json)?)"
    r"|.*\.tfstate(\..*)?|\.?credentials|(.*[._-])?(credentials|secrets?)\.(json|ya?ml|toml|ini)"
    r"|(client_secret|.*service[-_]?account|.*-adminsdk-).*\.json|(auth|token)\.json"
)


def is_private_name(name: str) -> bool:
    """Say whether files or folders of this name are known for holding keys."""
    # Windows opens ".env. " and ".env::$DATA" as ".env".
    name = name.partition(":")[0].rstrip(". ")
    return re.fullmatch(_PRIVATE_NAME, name, re.IGNORECASE | re.DOTALL) is not None


def is_key_file(name: str) -> bool:
    """Say whether a file's name alone is reason not to send it. Templates and certificates go."""
    shareable = r"(?i)[._-](example|sample|template|dist)\b|\.pem$"
    return is_private_name(name) and not re.search(shareable, name)


class Readable:
    """A folder, less its key files and whatever git ignores. Make a new one for each turn."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self._rules: dict[Path, list[tuple[Path, GitIgnoreSpec]] | None] = {}

    def allows(self, path: Path) -> bool:
        """Say whether both the path, as written from the root, and where it leads may be seen."""
        # The written path is judged first: on Windows, resolving \\host\share would connect to it.
        written = Path(os.path.abspath(self.root / path))  # noqa: PTH100 (it follows no link)
        if not self._allows(written):
            return False
        real = Path(os.path.realpath(self.root / path))
        return real == written or self._allows(real)

    def _allows(self, place: Path) -> bool:
        if place == self.root:
            return True
        if not place.is_relative_to(self.root) or is_private_name(place.name):
            return False
        rules = self._rules_in(place.parent)
        return rules is not None and place not in self._logins and not _ignored(place, rules)

    def _rules_in(self, folder: Path) -> "list[tuple[Path, GitIgnoreSpec]] | None":
        """Return the ignore files that apply in a folder, nearest first; None if it is hidden."""
        if folder not in self._rules:
            if folder == self.root:
                self._rules[folder] = [*_read(folder, ".gitignore"), *self._outer_rules()]
            elif self._allows(folder):
                outer = self._rules_in(folder.parent) or []
                self._rules[folder] = [*_read(folder, ".gitignore"), *outer]
            else:
                self._rules[folder] = None
        return self._rules[folder]

    def _outer_rules(self) -> "list[tuple[Path, GitIgnoreSpec]]":
        folders = (self.root, *self.root.parents)
        top = next((one for one in folders if os.path.lexists(one / ".git")), None)
        if top is None:
            return []
        above = folders[1 : folders.index(top) + 1]
        rules = [rule for folder in above for rule in _read(folder, ".gitignore")]
        rules += _read(top, ".git/info/exclude")
        rules += _read(top, _users_ignore_file())
        # A workdir that is itself ignored is no part of that repository.
        return [] if any(_ignored(one, rules) for one in folders[: len(above)]) else rules

    @cached_property
    def _logins(self) -> set[Path]:
        """The workdir may be as wide as the home folder."""
        home = Path.home()
        places = [*home.glob(".*"), home / "Library", home / "AppData", data_folder()]
        return {Path(os.path.realpath(place)) for place in places}


def _ignored(place: Path, rules: "list[tuple[Path, GitIgnoreSpec]]") -> bool:
    slash = "/" if rules and os.path.isdir(place) else ""  # noqa: PTH112 (Path's can raise)
    for base, spec in rules:
        if base in place.parents:
            name = place.relative_to(base).as_posix().lower() + slash
            if (verdict := spec.check_file(name).include) is not None:
                return verdict
    return False


def _read(base: Path, name: str | Path) -> "Iterator[tuple[Path, GitIgnoreSpec]]":
    if os.path.isfile(base / name):  # noqa: PTH113 (Path's can raise)
        import json

        from pathspec import GitIgnoreSpec

        data = (base / name).read_bytes()
        patterns: list[Any] = []
        # In lowercase, since many file systems open a file under any case of its name.
        for line in data.decode(json.detect_encoding(data), "replace").lower().splitlines():
            with suppress(ValueError, re.error):  # git passes over a faulty line too
                patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
        yield base, GitIgnoreSpec(patterns, backend="simple")


def _users_ignore_file() -> Path:
    from amp_cli import git

    named = git.ask(Path.home(), "config", "--global", "--includes", "--path", "core.excludesFile")
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    return Path(named.strip()) if named else usual
