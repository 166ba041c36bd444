"""The MCP server that an agent CLI starts. It only carries bytes to and from amp's `ToolPort`.

It runs as a script, without site-packages, so that it starts in a few milliseconds.
"""

import os
import socket
import sys
from threading import Thread

VARIABLE = "AMP_TOOLS"  # PORT:PASSWORD


def _main() -> None:
    port, _, password = os.environ[VARIABLE].partition(":")
    amp = socket.create_connection(("127.0.0.1", int(port)))
    amp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    amp.sendall(password.encode() + b"\n")

    def forward() -> None:
        while line := sys.stdin.buffer.readline():
            amp.sendall(line)
        amp.shutdown(socket.SHUT_WR)

    Thread(target=forward, daemon=True).start()
    while data := amp.recv(65536):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    os._exit(0)  # the other thread may still hold stdin


if __name__ == "__main__":
    _main()
