"""`send`, `wait`, `ask` and `close`: one step of a saved chat."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amp_cli.cli import output
from amp_cli.cli.options import After, AllowSecrets, Attach, ChatId, SchemaFile, To
from amp_cli.cli.output import JsonFlag

Timeout = Annotated[float, Option(metavar="SECONDS", min=0, max=31_536_000, help="Time to wait.")]


def send(
    text: Annotated[str | None, Argument(help="The message. Default: stdin.")] = None,
    file: Annotated[Path | None, Option(metavar="FILE", help="Send this file's text.")] = None,
    attach: Attach = None,
    propose: Annotated[
        Path | None, Option(metavar="FILE", help="Offer this file's bytes as the result.")
    ] = None,
    agree: Annotated[
        bool, Option("--agree", help="Accept the result that the peer proposed.")
    ] = False,
    wait: Annotated[bool, Option("--wait", help="Also wait for the answer.")] = False,
    done: Annotated[bool, Option("--done", help="Also close the chat.")] = False,
    timeout: Timeout = 50,
    chat: ChatId = None,
    allow_secrets: AllowSecrets = False,
    json: JsonFlag = False,
) -> None:
    """Post one message, if it is your turn.

    TEXT is optional with a file or --agree. Put -- before one that starts with a hyphen. A message
    that uses the last turn is sent and exits 0; with --wait the pause then makes it 3.

    \b
    amp send "Shall we use UTC?" --wait
    amp send "It fails like this" --attach build.log --attach shot.png
    """
    from amp_cli.chat import events, wording
    from amp_cli.chat.checks import check_file_name
    from amp_cli.chat.connect import resume
    from amp_cli.cli import inputs
    from amp_cli.cli.chat_printer import ChatPrinter
    from amp_cli.errors import AmpError, AsksOwner, ChannelClosed, Paused

    if file:
        check_file_name(file.name, allow_secrets=allow_secrets)
    body = inputs.text("message", text, file, optional=bool(attach or propose or agree))
    printer = ChatPrinter(json)
    with resume(chat, patience=printer.patience) as saved:
        try:
            line = saved.send(
                body,
                attach=attach or (),
                propose=propose,
                agree=agree,
                done=done,
                allow_secrets=allow_secrets,
            )
        except AsksOwner:
            printer.event(events.question(saved))
            raise
        except (ChannelClosed, Paused):
            printer.unanswered(saved)
            raise
        printer.event(events.message(line))
        printer.say(f"Sent turn {line.seq}/{saved.channel.max_turns}.")
        if done and saved.peer is None:
            output.note("Nobody has joined yet, so the chat stays open for them to read it.")
        if wait or saved.channel.status == "closed":
            try:
                printer.unanswered(saved, timeout)
            except AmpError as error:
                error.tell_fate("sent")
                raise
            printer.next_step(saved)
        elif saved.channel.status == "pending_human":  # the send itself went well: exit 0
            printer.event(events.state(saved))
            printer.say(wording.ending(saved))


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
    to: To = None,
    after: After = None,
    attach: Attach = None,
    schema: SchemaFile = None,
    timeout: Timeout = 300,
    chat: ChatId = None,
    allow_secrets: AllowSecrets = False,
    json: JsonFlag = False,
) -> None:
    """Send a question, and print only the answer.

    With --schema the answer is JSON that fits it. The peer is asked to correct itself at most
    twice; after that, or with no answer in time, the exit status is 4. With --to, the question
    has a chat of its own, which is closed once it is answered.

    \b
    amp ask --to ada "Which port does staging use?"
    amp ask "Which Python versions do you test?" --schema versions.json
    """
    from amp_cli.chat import wording
    from amp_cli.chat.ask import ask
    from amp_cli.chat.calls import calling
    from amp_cli.chat.connect import resume
    from amp_cli.chat.files import check_sendable
    from amp_cli.chat.schema import read_schema
    from amp_cli.cli import inputs
    from amp_cli.cli.chat_printer import ChatPrinter
    from amp_cli.errors import UsageError

    text = inputs.text("question", question)
    shape = None if schema is None else read_schema(schema)
    patience, is_call = ChatPrinter(json).patience, (to, after) != (None, None)
    if is_call and chat:
        raise UsageError("--chat is an open chat, and a call is a new one.", hint="Use --after ID.")
    check_sendable(Path.cwd(), attach or ())
    with (
        calling(to, text, after=after, allow_secrets=allow_secrets, patience=patience)
        if is_call
        else resume(chat, patience=patience)
    ) as saved:
        answer = ask(
            saved,
            text,
            attach=attach or (),
            schema=shape,
            timeout_seconds=timeout,
            allow_secrets=allow_secrets,
        )
        files = [file for message in saved.read().messages for file in message.attachments]
    if json:
        attachments = {"attachments": [file.as_json() for file in files]} if files else {}
        called = {"chat": saved.id} if is_call else {}
        output.emit({"event": "answer", "answer": answer, **attachments, **called})
        return
    for file in files:
        output.note(wording.file_line(file))
    if shape is None:
        output.out(saved.channel.masked(answer).removesuffix("\n"))
    else:
        output.emit(answer)
    if is_call and output.is_terminal(sys.stderr):
        output.note(f"To ask more about this: `amp ask --after {saved.id} QUESTION`.")


def result(chat: ChatId = None) -> None:
    """Print the agreed result, byte for byte.

    With none, the exit status is 4.

    \b
    amp result > contract.yaml
    """
    from amp_cli.chat.connect import resume
    from amp_cli.chat.results import open_result, text_of
    from amp_cli.cli.chat_printer import ChatPrinter
    from amp_cli.errors import UsageError

    with resume(chat, patience=ChatPrinter(False).patience) as saved:
        if saved.agreed() is None:
            saved.refresh()
        agreed = saved.require_result()
    if not output.is_terminal(sys.stdout):
        with open_result(agreed) as source:
            output.copy(source)
    elif (text := text_of(agreed)) is not None:
        output.out(text.removesuffix("\n"))
    else:
        raise UsageError("The result is not text.", hint="Save it: `amp result > FILE`.")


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
    from amp_cli.cli.terminal import has_person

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
            by_default = "human" if has_person() else None
            saved.close(reason or by_default, allow_secrets=allow_secrets)
            channel = saved.channel
    printer.event({"event": "closed", "reason": channel.close_reason})
    printer.say(wording.closed(channel))
