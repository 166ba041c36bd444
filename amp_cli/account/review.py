"""The work of `amp trust`: make a folder put every request that some command could meet."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from amp_cli import trust
from amp_cli.errors import ConfigError
from amp_cli.skills.finding import check_skill_link, skill_files
from amp_cli.trust.settings import PROVIDERS
from amp_cli.workdir.folders import STATE_FOLDER, state_folder
from amp_cli.workdir.identity import read_workdir


def review(
    path: Path, links: Iterable[Path], answer: Callable[[trust.FolderRequest], bool]
) -> None:
    """Have `answer` decide each request anew, and record what it says."""
    with trust.asking(answer, afresh=True), suppress(trust.Untrusted):
        for step in _steps(path, links):
            with suppress(ConfigError):  # a no, or a fault that the command itself will report
                step()


def _steps(path: Path, links: Iterable[Path]) -> Iterator[Callable[[], object]]:
    if os.path.lexists(path / STATE_FOLDER):
        yield partial(state_folder, path)
    for link in [*links, *filter(os.path.isfile, sorted(path.iterdir()))]:
        yield partial(trust.check_link, path, link)
    for skill in skill_files(path).values():
        yield partial(check_skill_link, path, skill)
    workdir = read_workdir(path)
    yield workdir.identity
    yield partial(workdir.link_settings, "https://")
    for runtime in ("openai", *PROVIDERS):
        yield partial(workdir.settings.for_runtime, runtime, "full")
