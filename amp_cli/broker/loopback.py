"""Putting the fake's transport on a loopback port.

This is not the ASGI server because the fake's faults have to hang up without answering, which an
ASGI app cannot do.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx


@contextmanager
def listen(transport: httpx.BaseTransport) -> Iterator[str]:
    """Pass requests from a free port to the transport, and yield the port's URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            request = httpx.Request(
                self.command, url + self.path, headers=self.headers.items(), content=body
            )
            try:
                response = transport.handle_request(request)
                response.read()
                self.send_response_only(response.status_code)
                for name, value in response.headers.multi_items():
                    if name not in ("content-length", "transfer-encoding"):
                        self.send_header(name, value)
                self.send_header("content-length", str(len(response.content)))
                self.end_headers()
                self.wfile.write(response.content)
            # An injected fault, a client that left, or a poll that outlived the fake.
            except (httpx.TransportError, ConnectionError, sqlite3.ProgrammingError):
                self.close_connection = True

        do_DELETE = do_GET = do_POST = do_PUT = do_PATCH = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
