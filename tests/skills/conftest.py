from dataclasses import dataclass

import pytest

from amp_cli.cli.app import run


@dataclass
class Done:
    status: int
    out: str
    err: str


@pytest.fixture
def amp(capsys):
    def call(*arguments):
        status = run([str(word) for word in arguments])
        return Done(status, *capsys.readouterr())

    return call


@pytest.fixture
def save(workdir):
    def write(content, name="skills/review/SKILL.md"):
        path = workdir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
