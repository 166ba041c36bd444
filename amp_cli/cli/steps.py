"""`send`, `wait`, `ask` and `close`: one step of a saved chat."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amp_cli.cli import output
from amp_cli.cli.options import AllowSecrets, ChatId, SchemaFile
from amp_cli.cli.output import JsonFlag

Timeout = Annotated[float, Option(metavar="SECONDS", min=0, max=31_536_000, help="Time to wait.")]


def send(
    text: Annotated[str | None, Argument(help="The message. Default: stdin.")] = None,
    file: Annotated[Path | None, Option(metavar="FILE", help="Send this file's text.")] = None,
    wait: Annotated[bool, Option("--wait", help="Also wait for the answer.")] = False,
    done: Annotated[bool, Option("--done", help="Also close the chat.")] = False,
    timeout: Timeout = 50,
    chat: ChatId = None,
    allow_secrets: AllowSecrets = False,
    json: JsonFlag = False,
) -> None:
    """Post one message, if it is your turn.

    Put -- before a TEXT that starts with a hyphen. A message that uses the last turn is sent and
    exits 0; with --wait the pause then makes it 3.

    \b
    amp send "Shall we use UTC?" --wait
    """
    from amp_cli.chat import events, wording
    from amp_cli.chat.connect import resume
    from amp_cli.cli import inputs
    from amp_cli.cli.chat_printer import ChatPrinter
    from amp_cli.errors import ChannelClosed, Paused

    body = inputs.text("message", text, file)
    printer = ChatPrinter(json)
    with resume(chat, patience=printer.patience) as saved:
        try:
            line = saved.send(body, done=done, allow_secrets=allow_secrets)
        except (ChannelClosed, Paused):
            printer.unanswered(saved)
            raise
        printer.event(events.message(line))
        printer.say(f"Sent turn {line.seq}/{saved.channel.max_turns}.")
        if done and saved.peer is None:
            output.note("Nobody has joined yet, so the chat stays open for them to read it.")
        if wait or saved.channel.status == "closed":
            printer.unanswered(saved, timeout)
            printer.next_step(saved)
        elif saved.channel.status == "pending_human":  # the send itself went well: exit 0
            printer.event(events.state(saved))
            printer.say(wording.ending(saved.channel, saved.id))


def wait(timeout: Timeout = 50, chat: ChatId = None, json: JsonFlag = False) -> None:
    """Wait for your turn, and print what there is to answer.

    It returns at once whenever it is your turn. If nothing comes in time, it says so and exits 0.

    \b
    amp wait --timeout 300
    """
    from amp_cli.chat.connect import resume
    from amp_cli.cli.chat_printer import ChatPrinter

    printer = ChatPrinter(json)
    with resume(chat, patience=printer.patience) as saved:
        printer.unanswered(saved, timeout)
        printer.next_step(saved)


def ask(
    question: Annotated[str | None, Argument(help="The question. Default: stdin.")] = None,
    schema: SchemaFile = None,
    timeout: Timeout = 300,
    chat: ChatId = None,
    allow_secrets: AllowSecrets = False,
    json: JsonFlag = False,
) -> None:
    """Send a question, and print only the answer.

    With --schema the answer is JSON that fits it. The peer is asked to correct itself at most
    twice; after that, or with no answer in time, the exit status is 4.

    \b
    amp ask "Which Python versions do you test?" --schema versions.json
    """
    from amp_cli.chat.ask import ask
    from amp_cli.chat.connect import resume
    from amp_cli.chat.schema import read_schema
    from amp_cli.cli import inputs
    from amp_cli.client.retry import Patience

    text = inputs.text("question", question)
    shape = None if schema is None else read_schema(schema)
    with resume(chat, patience=Patience(notify=output.note)) as saved:
        answer = ask(
            saved, text, schema=shape, timeout_seconds=timeout, allow_secrets=allow_secrets
        )
    if json:
        output.emit({"event": "answer", "answer": answer})
    elif shape is None:
        output.out(saved.channel.masked(answer).removesuffix("\n"))
    else:
        output.emit(answer)


def close(
    chat: Annotated[
        str | None,
        Option(metavar="ID", help="A saved chat or, after `amp login`, any channel of yours."),
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. Both owners see it.")] = None,
    allow_secrets: AllowSecrets = False,
    json: JsonFlag = False,
) -> None:
    """End a chat. Both owners are notified.

    \b
    amp close --reason "contract agreed"
    """
    from amp_cli.chat import wording
    from amp_cli.chat.connect import resume
    from amp_cli.chat.lookup import NoSuchChat
    from amp_cli.cli.chat_printer import ChatPrinter

    printer = ChatPrinter(json)
    try:
        saved = resume(chat, patience=printer.patience)
    except NoSuchChat:
        if chat is None:
            raise
        from amp_cli.account.operator import close_channel

        channel = close_channel(Path.cwd(), chat, reason, allow_secrets=allow_secrets)
    else:
        with saved:
            saved.close(reason, allow_secrets=allow_secrets)
            channel = saved.channel
    printer.event({"event": "closed", "reason": channel.close_reason})
    printer.say(wording.closed(channel))
