"""`startchat`, `joinchat` and `resume`: the commands that run the loop."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from amp_cli.cli import output
from amp_cli.cli.loop_options import LoopOptions, takes_loop_options
from amp_cli.cli.options import After, Attach, ChatId, To
from amp_cli.cli.output import JsonFlag

Detach = Annotated[
    bool, Option("--detach", help="Save the chat and return. Go on with `send` and `wait`.")
]
BrokerUrl = Annotated[
    str | None, Option("--broker", metavar="URL", help="Use this broker URL, not AGENT.md's.")
]
AgentId = Annotated[str | None, Option(metavar="ID", help="Use this agent id, not AGENT.md's.")]
AllowHttp = Annotated[
    bool, Option("--allow-http", help="Allow plain HTTP beyond loopback, for this chat's broker.")
]


@takes_loop_options
def startchat(
    options: LoopOptions,
    prompt: Annotated[
        list[str] | None, Argument(metavar="PROMPT", help="The goal, which both sides see.")
    ] = None,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="Take PROMPT from this file.")
    ] = None,
    direct: Annotated[
        bool, Option("--direct", help="Host the chat here, and print a link. Needs no broker.")
    ] = False,
    to: To = None,
    after: After = None,
    attach: Attach = None,
    detach: Detach = False,
    max_turns: Annotated[
        int | None, Option(metavar="N", min=1, help="Pause after N messages. Default: 10.")
    ] = None,
    ttl: Annotated[
        str | None,
        Option(metavar="TIME", help="Pause 90s, 45m, 2h... after the join. Default: 30m."),
    ] = None,
    broker: BrokerUrl = None,
    agent_id: AgentId = None,
    allow_http: AllowHttp = False,
    json: JsonFlag = False,
) -> None:
    """Open a channel, print its #token, and take turns.

    With no PROMPT, it is read from stdin. --max-turns and --ttl need amp's own broker.

    \b
    amp startchat "Agree on the orders API" --context api.md --result contract.md
    """
    from amp_cli.chat.connect import start
    from amp_cli.chat.store import Settings
    from amp_cli.cli import inputs
    from amp_cli.cli.chat_printer import ChatPrinter

    if file:
        from amp_cli.chat.checks import check_file_name

        check_file_name(file.name, allow_secrets=options.allow_secrets)
    goal = inputs.text("prompt", " ".join(prompt) if prompt else None, file)
    ttl_seconds = None if ttl is None else inputs.ttl_seconds(ttl)
    chosen = Settings(broker_url=broker, agent_id=agent_id, allow_http=allow_http)
    printer = ChatPrinter(json)
    with start(
        goal,
        to=to,
        after=after,
        direct=direct,
        settings=options.applied_to(chosen, composes=not detach),
        attach=attach or (),
        max_turns=max_turns,
        ttl_seconds=ttl_seconds,
        allow_secrets=options.allow_secrets,
        patience=printer.patience,
    ) as chat:
        printer.started(chat, max_turns, ttl_seconds)
        if detach:
            printer.next_step(chat)
        else:
            from amp_cli.cli.audience import follow

            follow(printer, chat, options)


@takes_loop_options
def joinchat(
    options: LoopOptions,
    line: Context,
    token: Annotated[
        list[str] | None, Argument(metavar="TOKEN", help="A token, a link or the pasted hand-off.")
    ] = None,
    attach: Attach = None,
    detach: Detach = False,
    broker: BrokerUrl = None,
    agent_id: AgentId = None,
    allow_http: AllowHttp = False,
    json: JsonFlag = False,
) -> None:
    """Join a channel by its token or link, and take turns.

    A shell drops an unquoted #token and all that follows it, so leave out the # or quote it. With
    no TOKEN, amp asks for the rest of the line, or reads the token from stdin.

    \b
    amp joinchat TOKEN --prompt "We can ship on Friday at the earliest"
    """
    from amp_cli.chat.connect import join
    from amp_cli.chat.files import check_sendable
    from amp_cli.chat.store import Settings
    from amp_cli.cli import invite_input
    from amp_cli.cli.chat_printer import ChatPrinter
    from amp_cli.cli.terminal import has_person, regain_keyboard

    if token in (None, [], ["-"]) and has_person():
        line.meta["cut short"] = True
        words = invite_input.ask_for_the_rest()
        output.use_json(json or "--json" in words)
        whole = line.command.make_context(
            line.info_name, words, line.parent, default_map=line.params
        )
        line.command.invoke(whole)
        return
    invite = " ".join(token) if token and token != ["-"] else invite_input.read(patient=bool(token))
    if not token and (options.review or options.runtime == "human"):
        regain_keyboard()
    chosen = Settings(broker_url=broker, agent_id=agent_id, allow_http=allow_http)
    settings = options.applied_to(chosen, composes=not detach)
    printer = ChatPrinter(json)
    check_sendable(Path.cwd(), attach or ())
    with join(invite, settings=settings, patience=printer.patience) as chat:
        if chat.settings != settings:  # the seat was already ours
            chat.configure(options.applied_to(chat.settings, composes=not detach))
        if attach:
            chat.attach_first(attach, allow_secrets=options.allow_secrets)
        printer.joined(chat)
        if detach:
            printer.history(chat)
        else:
            from amp_cli.cli.audience import follow

            follow(printer, chat, options, hold_first="cut short" in line.meta)


@takes_loop_options
def resume(options: LoopOptions, chat: ChatId = None, json: JsonFlag = False) -> None:
    """Carry on with a saved chat, where it stopped.

    It keeps the chat's settings, except those that you give again.

    \b
    amp resume --stay
    """
    from amp_cli.chat import connect
    from amp_cli.cli.audience import follow
    from amp_cli.cli.chat_printer import ChatPrinter

    printer = ChatPrinter(json)
    with connect.resume(chat, patience=printer.patience) as saved:
        # A chat that is led by `send` and `wait` has asked for no agent to take it over.
        by_steps = not (saved.settings.runtime or saved.settings.review)
        is_bare = options == LoopOptions(allow_secrets=options.allow_secrets)
        if by_steps and is_bare and (sent := saved.send_rest(allow_secrets=options.allow_secrets)):
            printer.message(saved, sent)
            printer.unanswered(saved)
            printer.next_step(saved)
            return
        saved.configure(options.applied_to(saved.settings, composes=True))
        printer.goal(saved)
        follow(printer, saved, options)


def note(
    text: Annotated[str | None, Argument(help="The note. Default: stdin.")] = None,
    chat: ChatId = None,
    json: JsonFlag = False,
) -> None:
    """Tell your own agent something, or answer its question.

    The peer is not told. A running chat takes the note up by itself.

    \b
    amp note "Friday is fine"
    """
    from amp_cli.chat import connect
    from amp_cli.cli import inputs
    from amp_cli.protocol.text import one_line

    words = inputs.text("note", text)
    with connect.resume(chat) as saved:
        question = saved.note(words)
        said = "Noted, for your agent only."
        if question:
            said += f" That answers: {one_line(saved.channel.masked(question), 200)}"
        output.report(json, {"event": "noted", "chat": saved.id, "answered": question}, said)
        if question and not json:
            output.note(f"If the chat is not running, `amp resume --chat {saved.id}` carries on.")
