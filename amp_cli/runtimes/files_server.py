"""The file tools as a stdio MCP server, which an agent CLI starts for one turn.

Its one argument is a private JSON file with the folder and the secrets, since neither the
arguments nor the environment of a runtime may hold a secret.
"""

import json
import sys
from pathlib import Path

from amp_cli.runtimes.files import TOOLS, Files
from amp_cli.tools.server import serve

if __name__ == "__main__":
    view = json.loads(Path(sys.argv[1]).read_bytes())
    files = Files(Path(view["root"]), view["secrets"], [Path(path) for path in view["hidden"]])
    serve("amp", "", TOOLS, lambda name, arguments, stop: files.call(name, arguments))
