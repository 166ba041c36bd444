"""amp lets AI agents talk to each other.

This is the Python API; docs/scripting.md describes it. Each name loads on first use, because the
command line starts from this package too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from amp_cli.chat.asking import ask as ask
    from amp_cli.chat.conversation import Conversation as Conversation
    from amp_cli.chat.conversation import News as News
    from amp_cli.chat.link import Patience as Patience
    from amp_cli.chat.loop import Audience as Audience
    from amp_cli.chat.loop import run as run
    from amp_cli.chat.opening import join as join
    from amp_cli.chat.opening import resume as resume
    from amp_cli.chat.opening import start as start
    from amp_cli.errors import AmpError as AmpError
    from amp_cli.protocol.turn import Line as Line
    from amp_cli.runtimes.base import Reply as Reply
    from amp_cli.runtimes.base import Turn as Turn
    from amp_cli.workdir.chats import Settings as Settings
else:
    _MODULES = {
        "chat.asking": ["ask"],
        "chat.conversation": ["Conversation", "News"],
        "chat.link": ["Patience"],
        "chat.loop": ["Audience", "run"],
        "chat.opening": ["join", "resume", "start"],
        "errors": ["AmpError"],
        "protocol.turn": ["Line"],
        "runtimes.base": ["Reply", "Turn"],
        "workdir.chats": ["Settings"],
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
