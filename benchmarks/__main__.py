"""Run the benchmarks and print the figures as Markdown."""

import argparse
import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Options, Report

SUBJECTS = [
    "commands",
    "operations",
    "delivery",
    "files",
    "reaching",
    "a2a",
    "polling",
    "growth",
    "broker",
    "limits",
    "team",
    "secrets",
    "turns",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("subjects", nargs="*", help=f"default: {' '.join(SUBJECTS)}")
parser.add_argument(
    "--stock",
    nargs=2,
    type=Path,
    default=(),
    metavar="WORKDIR",
    help="two owners' workdirs, whose AGENT.md gives the URL of a stock broker on loopback",
)
parser.add_argument("--peers", type=Path, metavar="DIR", help="the folder with hcom and collab")
parser.add_argument("--postgres", metavar="URL", help="an empty PostgreSQL database")
parser.add_argument(
    "--stock-postgres", type=Path, metavar="WORKDIR", help="one on a stock broker with PostgreSQL"
)
parser.add_argument("--released", type=Path, metavar="AMP", help="the command of amp 0.1.0")
parser.add_argument("--quick", action="store_true", help="few samples and small sizes")
given = parser.parse_args()

report = Report()
print(f"{platform.system()}, {os.cpu_count()} cores, Python {platform.python_version()}")
with tempfile.TemporaryDirectory(prefix="amp-bench-") as scratch:
    flags = vars(given)
    for subject in flags.pop("subjects") or SUBJECTS:
        folder = Path(scratch, subject)
        folder.mkdir()
        import_module(f"benchmarks.{subject}").run(report, Options(folder, **flags))
print(f"\nTargets missed: {'; '.join(report.missed) or 'none'}")
