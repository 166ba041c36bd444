"""Lends a turn's tools to an agent CLI, through a loopback port and `relay.py`.

The tools run in amp's own process, so no secret is handed to another one, and a CLI that lives
for many turns can reach only the tools of the turn that it is taking.
"""

import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from secrets import compare_digest, token_hex
from threading import Event, Thread
from typing import Any

from amp_cli.errors import Refused
from amp_cli.tools import Toolbox, ToolSpec, relay

_PASSWORD_SECONDS = 10


class ToolPort:
    """An MCP server for `tools`. `command`, run with `env`, is its stdio end."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.tools = tools
        self.toolbox: Toolbox | None = None  # set during a turn
        self._password = token_hex(16)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = self._listener.getsockname()
        self._closed = False
        self.command = [sys.executable, "-I", "-S", relay.__file__]
        self.env = {relay.VARIABLE: f"{self._address[1]}:{self._password}"}
        Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        """Stop listening. Connections end with their relays."""
        self._closed = True
        with suppress(OSError):
            socket.create_connection(self._address, 1).close()  # wakes `accept`

    def _accept(self) -> None:
        import amp_cli.tools.server  # noqa: F401 (slow, so load it while the CLI starts)

        with self._listener, suppress(OSError):
            while not self._closed:
                Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        from amp_cli.tools.server import serve

        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(_PASSWORD_SECONDS)
        with (
            suppress(OSError),
            connection,
            connection.makefile("r", encoding="utf-8", errors="replace") as reader,
            connection.makefile("w", encoding="utf-8", newline="\n") as writer,
        ):
            if compare_digest(reader.readline(64).strip().encode(), self._password.encode()):
                connection.settimeout(None)
                serve("amp", "", self.tools, self._call, (reader, writer))

    def _call(self, name: str, arguments: Mapping[str, Any], stop: Event) -> Mapping[str, Any]:
        if (toolbox := self.toolbox) is None:
            raise Refused("Your turn has ended.", hint="Call tools only during your turn.")
        return toolbox.call(name, arguments)
