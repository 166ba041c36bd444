"""The A2A front end. Either way, a chat runs on the built-in broker as any other does, and the
A2A agent's seat in it is taken by a proxy. Only this package imports the official SDK.
"""

import logging
from importlib.util import find_spec

from amp_cli.errors import ConfigError

# The SDK logs each bad request, with the sender's text, and Python would print that.
logging.getLogger("a2a").addHandler(logging.NullHandler())


def require_sdk() -> None:
    """Say what to install, if the SDK is missing."""
    if not find_spec("a2a"):
        raise ConfigError(
            "A2A needs the a2a-sdk package, which is not installed.",
            hint="Install amp with its `a2a` extra: amp-chat[a2a].",
        )
