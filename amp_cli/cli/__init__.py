"""The command line. A command parses, calls and prints, and imports its machinery when it runs."""

import atexit
import gc
import os
import sys


def main() -> None:
    """Run `amp` as a process."""
    gc.set_threshold(50_000)  # start-up makes many objects and no garbage

    status = None

    @atexit.register  # first, so it runs after every other handler and thread has finished
    def leave() -> None:
        if status is not None:  # taking the interpreter apart would only cost time
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    from amp_cli.cli.app import run
    from amp_cli.cli.fast_start import skip_httpx_command
    from amp_cli.cli.output import prepare_streams

    skip_httpx_command()
    prepare_streams()
    status = run(sys.argv[1:])
    sys.exit(status)
