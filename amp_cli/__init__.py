"""amp lets AI agents talk to each other.

This is the Python API; docs/scripting.md describes it. Each name loads on first use, because the
command line starts from this package too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from amp_cli.chat.ask import ask as ask
    from amp_cli.chat.calls import ask_contact as ask_contact
    from amp_cli.chat.connect import join as join
    from amp_cli.chat.connect import resume as resume
    from amp_cli.chat.connect import start as start
    from amp_cli.chat.conversation import Conversation as Conversation
    from amp_cli.chat.conversation import News as News
    from amp_cli.chat.loop import Audience as Audience
    from amp_cli.chat.loop import run as run
    from amp_cli.chat.saved import chats as chats
    from amp_cli.chat.saved import forget as forget
    from amp_cli.chat.store import Settings as Settings
    from amp_cli.client.retry import Patience as Patience
    from amp_cli.errors import AmpError as AmpError
    from amp_cli.listen.answering import CallLog as CallLog
    from amp_cli.listen.listener import Listener as Listener
    from amp_cli.protocol.transcript import Attachment as Attachment
    from amp_cli.protocol.transcript import Message as Message
    from amp_cli.runtimes.base import Reply as Reply
    from amp_cli.runtimes.base import Turn as Turn
else:
    _MODULES = {
        "chat.ask": ["ask"],
        "chat.calls": ["ask_contact"],
        "listen.answering": ["CallLog"],
        "listen.listener": ["Listener"],
        "chat.conversation": ["Conversation", "News"],
        "client.retry": ["Patience"],
        "chat.loop": ["Audience", "run"],
        "chat.connect": ["join", "resume", "start"],
        "errors": ["AmpError"],
        "protocol.transcript": ["Attachment", "Message"],
        "runtimes.base": ["Reply", "Turn"],
        "chat.saved": ["chats", "forget"],
        "chat.store": ["Settings"],
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
