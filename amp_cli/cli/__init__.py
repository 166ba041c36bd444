"""The command line. A command parses, calls and prints, and imports its machinery when it runs."""

import gc
import sys


def main() -> None:
    """Run `amp` as a process."""
    gc.set_threshold(50_000)  # start-up makes many objects and no garbage

    from amp_cli.cli.app import run
    from amp_cli.cli.fast_start import skip_httpx_command
    from amp_cli.cli.output import prepare_streams

    skip_httpx_command()
    prepare_streams()
    status = run(sys.argv[1:])
    gc.freeze()  # the process is ending, so a last collection would only cost time
    sys.exit(status)
