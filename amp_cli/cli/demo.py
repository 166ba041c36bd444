"""`demo`: a whole chat with nothing to set up."""

from amp_cli.cli.loop_options import LoopOptions
from amp_cli.cli.options import Model, RuntimeName


def demo(runtime: RuntimeName = None, model: Model = None) -> None:
    """Watch two sample agents agree on a meeting slot.

    Both sides run here, offline, through the real loop. With --runtime, a real model plays both.

    \b
    amp demo --runtime claude
    """
    from amp_cli.chat import wording
    from amp_cli.chat.conversation import Conversation
    from amp_cli.chat.store import Settings
    from amp_cli.cli.audience import TerminalAudience
    from amp_cli.cli.chat_printer import ChatPrinter
    from amp_cli.demo.stage import SAMPLES, played
    from amp_cli.errors import NoResult, UsageError

    settings = LoopOptions(runtime=runtime, model=model).applied_to(Settings(), composes=False)
    if settings.runtime == "human":
        raise UsageError("The demo plays both sides itself.", hint="Name a model's runtime.")
    printer = ChatPrinter(as_json=False)

    def audience(chat: Conversation) -> TerminalAudience:
        printer.goal(chat)
        return TerminalAudience(printer, chat)

    with printer.terminal, played(settings, audience) as chat:
        channel, result = chat.channel, chat.result()
    printer.say("\n" + (wording.closed if channel.status == "closed" else wording.paused)(channel))
    if result is None:
        raise NoResult("The agents did not agree on an hour.", hint="Try another model.")
    printer.terminal.result(f"Agreed: {result.strip()}")
    printer.say(f'\nThe sample agents, to copy: {SAMPLES}\nNow try: amp startchat "your goal"')
