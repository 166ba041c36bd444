"""`amp listen`: answering contacts until stopped."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from amp_cli.cli.options import LoopOptions, takes_runtime_options
from amp_cli.cli.output import JsonFlag


@takes_runtime_options
def listen(
    options: LoopOptions,
    direct: Annotated[
        bool, Option("--direct", help="Also take calls on this machine, with no broker.")
    ] = False,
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

    printer = CallPrinter(json)
    listener = Listener(
        settings=options.applied_to(Settings(), composes=False),
        direct=direct,
        max_chats=max_chats,
        max_replies=max_replies,
        log=printer,
        allow_secrets=options.allow_secrets,
    )
    with suppress(KeyboardInterrupt), signals_interrupt(), listener:
        printer.listening(listener)
        listener.run()
    printer.say("Stopped. Open chats are saved, and go on at the next `amp listen`.")
