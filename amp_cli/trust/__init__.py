"""A folder decides where its own secrets go, never the user's.

Whatever a folder would do with something from outside it is a request, made at the moment that
it matters. The user answers once, and the answer stands until the request's value changes. A folder
that asks for nothing never touches the user's data folder.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from amp_cli.errors import ConfigError, StorageError
from amp_cli.home import data_folder, make_private
from amp_cli.protocol.text import one_line


class FolderRequest(NamedTuple):
    """One thing that a folder asks for."""

    name: str  # a later answer under this name replaces this one's
    action: str  # completes "This folder asks to", and quotes no secret
    value: str = ""  # what the answer depends on, beyond `action`
    fix: str = ""  # what makes the question needless
    otherwise: str = ""  # how amp goes on after a no; without it, a no stops the command
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        details = "".join(f"\n  {one_line(line, 1000)}" for line in self.details)
        return (
            f"This folder asks to {one_line(self.action, 1000)}{':' if details else '.'}{details}"
        )


class Untrusted(ConfigError):
    """The folder asks for something that the user has not allowed."""

    code = "untrusted"


class _Asker(NamedTuple):
    ask: Callable[[FolderRequest], bool]
    afresh: bool
    answers: dict[str, bool]  # by digest, as the data folder may be read-only


# Other threads inherit none, so a question never comes from the background.
_asker: ContextVar[_Asker | None] = ContextVar("asker", default=None)


@contextmanager
def asking(ask: Callable[[FolderRequest], bool], *, afresh: bool = False) -> Iterator[None]:
    """Let `ask` answer for the user. With `afresh` it also hears what was answered before."""
    token = _asker.set(_Asker(ask, afresh, {}))
    try:
        yield
    finally:
        _asker.reset(token)


def require(folder: Path, request: FolderRequest, *, remember: bool = True) -> bool:
    """Return the user's answer. Raise Untrusted if there is none, or if a no leaves no way on."""
    from hashlib import sha256

    real = os.fsencode(os.path.realpath(folder))
    path = data_folder() / "trust" / f"{sha256(real).hexdigest()[:32]}.json"
    digest = sha256(ascii((real, *request)).encode()).hexdigest()
    saved, asker = _load(path), _asker.get()
    answer = asker.answers.get(digest) if asker else None
    if answer is None and not (asker and asker.afresh):
        answer = {f"yes {digest}": True, f"no {digest}": False}.get(saved.get(request.name, ""))
    if asker and digest not in asker.answers and not (answer or _goes_on(answer, request)):
        answer = asker.answers[digest] = asker.ask(request)
        if remember:
            saved[request.name] = f"{'yes' if answer else 'no'} {digest}"
            try:
                _save(path, saved)
            except StorageError:
                if asker.afresh:  # otherwise it holds for this command
                    raise
    if answer or _goes_on(answer, request):
        return bool(answer)
    fix = f" Or {request.fix}." if request.fix else ""
    no = f" `amp trust --no` makes amp {request.otherwise}." if request.otherwise else ""
    # Only a person at a terminal can allow it, so even a library's caller is told the command.
    raise Untrusted(
        str(request),
        hint=f"If the user wants that, they can run `amp trust` there.{no}{fix}",
        cli_hint=f"If you want that, run `amp trust` there.{no}{fix}",
    )


def link_request(folder: Path, path: Path) -> FolderRequest | None:
    """Return the request that a path makes if it is in the folder, and a link leads it out."""
    root, target = Path(os.path.realpath(folder)), Path(os.path.realpath(folder / path))
    written = Path(os.path.abspath(folder / path))  # noqa: PTH100 (it follows no link)
    base = next((one for one in (folder.absolute(), root) if written.is_relative_to(one)), None)
    if base is None or target.is_relative_to(root):
        return None
    link = written.relative_to(base)
    for outer in link.parents:  # a linked folder is one request, whatever is read from it
        if not Path(os.path.realpath(root / outer)).is_relative_to(root):
            link = outer
    return FolderRequest(
        f"link {link.as_posix()}",
        f"follow its link {link.as_posix()} to {os.path.realpath(root / link)}, outside it",
        fix="remove the link",
    )


def check_link(folder: Path, path: Path) -> None:
    """Go on only if `path`, read from the folder, leaves it by no link, or the user allows that."""
    if request := link_request(folder, path):
        try:
            require(folder, request)
        except Untrusted as error:
            name = request.name.removeprefix("link ")
            error.cli_hint = f"If you want that, run `amp trust {one_line(name)}` there."
            raise


def _goes_on(answer: bool | None, request: FolderRequest) -> bool:
    return answer is False and bool(request.otherwise)


def _save(path: Path, answers: dict[str, str]) -> None:
    from amp_cli.atomic import write_file
    from amp_cli.database import storage_errors

    with storage_errors(path):
        make_private(path.parent)
        write_file(path, json.dumps(answers).encode(), private=True)


def _load(path: Path) -> dict[str, str]:
    try:
        return {str(name): str(said) for name, said in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, AttributeError):
        return {}  # the user is asked again
