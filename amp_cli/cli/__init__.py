"""The command line. A command parses, calls and prints, and imports its machinery when it runs."""

import gc
import sys


def main() -> None:
    """Run `amp` as a process."""
    # httpx imports its own command line (click, pygments, rich.syntax) unless told it is absent.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.set_threshold(50_000)  # start-up makes many objects and no garbage

    from amp_cli.cli.app import run
    from amp_cli.cli.output import prepare_streams

    prepare_streams()
    status = run(sys.argv[1:])
    gc.freeze()  # the process is ending, so a last collection would only cost time
    sys.exit(status)
