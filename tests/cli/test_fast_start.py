"""The shortcuts past typer's and httpx's imports change nothing, and amp runs without them."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from amp_cli.cli.fast_start import skip_pydantic


@pytest.mark.parametrize(
    ("kind", "check", "good", "bad"),
    [
        (Path, {"exists": True}, ".", "no-such-file"),
        (list[Path], {"dir_okay": False}, "no-such-file", "."),
        (str, {"pattern": "^a"}, "ab", "ba"),
        (int, {"gt": 1}, "2", "1"),
        (float, {"min": 0, "max": 1}, "0.5", "nan"),
    ],
)
def test_an_options_checks_still_run(kind, check, good, bad):
    skip_pydantic()
    app = typer.Typer()

    @app.command()
    def command(value: Annotated[kind, typer.Option(**check)]):
        pass

    assert [CliRunner().invoke(app, ["--value", one]).exit_code for one in (good, bad)] == [0, 2]


@pytest.mark.parametrize(
    "moved",
    [
        "del sys.modules['typer._coercion'].build_runtime_param",
        "import amp_cli.cli.fast_start as f; f._plain = lambda value, option: option.renamed",
    ],
)
def test_commands_run_the_public_way_when_typers_internals_move(token, moved):
    program = f"import sys, typer, httpx; {moved}; from amp_cli.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", program, "-Ca", "send", "hi"]
    ran = subprocess.run([*command, "--timeout", "9"], capture_output=True, text=True, check=True)
    assert "Sent turn 1" in ran.stderr
    assert "pydantic" in ran.stderr
