"""From a request to its answer, with no socket and no waiting."""

from typing import NamedTuple
from urllib.parse import quote, urlencode

from amp_cli.broker.exchange import Hold, Request, Response, refuse, reply
from amp_cli.broker.refusal import Refusal
from amp_cli.broker.routes import ROUTES, Route
from amp_cli.broker.services import Services


class Call(NamedTuple):
    """A request with the route it matched."""

    route: Route
    request: Request
    arguments: tuple[str, ...]

    def run(self, broker: Services) -> Response | Hold:
        """Call the handler. A StorageError is left for the adapter to report."""
        try:
            self.request.read_json()
            return self.route.handler(broker, self.request, *self.arguments)
        except Refusal as refusal:
            return refuse(refusal)


def match(request: Request) -> Call | Response:
    """Find the request's route, or answer that it has none."""
    for route in ROUTES:
        if route.method == request.method and (found := route.path.fullmatch(request.path)):
            return Call(route, request, found.groups())
    if allowed := _methods(request.path):
        return reply({"detail": "Method Not Allowed"}, ("allow", ", ".join(allowed)), status=405)
    if _methods(path := request.path.rstrip("/")):
        location = quote(path) + (f"?{urlencode(request.query)}" if request.query else "")
        return reply({"detail": "Drop the last slash"}, ("location", location), status=307)
    return reply({"detail": "Not Found"}, status=404)


def _methods(path: str) -> list[str]:
    return [route.method for route in ROUTES if route.path.fullmatch(path)]
