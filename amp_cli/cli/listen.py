"""`amp listen`: answering contacts until stopped."""

import re
from contextlib import suppress
from typing import Annotated

from typer import Option

from amp_cli.cli.broker import UNENCRYPTED, TlsCert, TlsKey
from amp_cli.cli.loop_options import LoopOptions, takes_runtime_options
from amp_cli.cli.output import JsonFlag
from amp_cli.errors import UsageError


@takes_runtime_options
def listen(
    options: LoopOptions,
    direct: Annotated[
        bool, Option("--direct", help="Also take calls on this machine, with no broker.")
    ] = False,
    a2a: Annotated[
        str | None,
        Option("--a2a", metavar="[HOST:]PORT", help="Also answer A2A calls. HOST is 127.0.0.1."),
    ] = None,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where A2A callers reach it, behind a proxy.")
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    max_chats: Annotated[
        int, Option(metavar="N", min=1, max=64, help="Compose this many replies at once.")
    ] = 4,
    max_replies: Annotated[
        int, Option(metavar="N", min=1, help="Replies to one contact in any 24 hours.")
    ] = 100,
    json: JsonFlag = False,
) -> None:
    """Answer the contacts whom you invited, until stopped.

    Each chat is shown as it goes, and saved: see `amp chats` and `amp transcript`.

    \b
    amp listen --direct --tools read --prompt "Answer questions about this repository"
    """
    from amp_cli.chat.store import Settings
    from amp_cli.cli.call_printer import CallPrinter
    from amp_cli.cli.signals import signals_interrupt
    from amp_cli.listen.listener import Listener

    printer, where = CallPrinter(json), None
    if a2a is not None:
        from amp_cli.broker.server.process import Listening
        from amp_cli.protocol.urls import parse_broker_url

        host, port = _address(a2a)
        url = public_url and parse_broker_url(public_url, "--public-url")
        where = Listening(host=host, port=port, public_url=url, tls_cert=tls_cert, tls_key=tls_key)
    elif public_url or tls_cert or tls_key:
        raise UsageError("--public-url and the TLS options are for A2A.", hint="Add --a2a PORT.")
    listener = Listener(
        settings=options.applied_to(Settings(), composes=False),
        direct=direct,
        a2a=where,
        max_chats=max_chats,
        max_replies=max_replies,
        log=printer,
        allow_secrets=options.allow_secrets,
    )
    with suppress(KeyboardInterrupt), signals_interrupt(), listener:
        printer.listening(listener)
        if where and where.is_exposed:
            printer.note(UNENCRYPTED)
        listener.run()
    printer.say("Stopped. Open chats are saved, and go on at the next `amp listen`.")


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([\w:.]+)\]:|([\w.-]+):)?([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise UsageError(
            "--a2a takes a port, perhaps after a host.", hint="Write 8000, or 0.0.0.0:8000."
        )
    return found[1] or found[2] or "127.0.0.1", int(found[3])
