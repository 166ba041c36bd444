"""Asking a contact one question, in a chat that lasts only until it is answered."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import httpx

from amp_cli.chat import checks, connect
from amp_cli.chat.ask import DEFAULT_ASK_SECONDS, ask
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.files import File, check_sendable
from amp_cli.chat.schema import Schema, check_schema
from amp_cli.client.retry import Patience
from amp_cli.errors import AmpError
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Move
from amp_cli.workdir.identity import read_workdir

MAX_GOAL_CHARS = 200


def ask_contact(
    who: str,
    question: str,
    *,
    attach: Sequence[File] = (),
    schema: Schema | None = None,
    after: str | None = None,
    timeout_seconds: float = DEFAULT_ASK_SECONDS,
    workdir: str | PathLike[str] = ".",
    allow_secrets: bool = False,
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Any:
    """Call a contact, by name or link, and return the answer as `ask` does."""
    check_sendable(Path(workdir), attach)
    if schema is not None:
        check_schema(schema)
    with calling(
        who,
        question,
        after=after,
        workdir=workdir,
        allow_secrets=allow_secrets,
        transport=transport,
        patience=patience,
    ) as chat:
        return ask(
            chat,
            question,
            attach=attach,
            schema=schema,
            timeout_seconds=timeout_seconds,
            allow_secrets=allow_secrets,
        )


@contextmanager
def calling(
    who: str | None,
    question: str,
    *,
    after: str | None = None,
    workdir: str | PathLike[str] = ".",
    allow_secrets: bool = False,
    transport: httpx.BaseTransport | None = None,
    patience: Patience | None = None,
) -> Iterator[Conversation]:
    """Open a chat for one question, and close it afterwards unless the answer is still to come."""
    # The goal is the question's start, which could hold half of a secret.
    secrets = read_workdir(Path(workdir).resolve()).secrets
    checks.check_text("question", question, secrets, "", allow_secrets=allow_secrets)
    with connect.start(
        one_line(question, MAX_GOAL_CHARS),
        to=connect.contact_of(Path(workdir), after) if who is None else who,
        after=after,
        workdir=workdir,
        allow_secrets=allow_secrets,
        transport=transport,
        patience=patience,
    ) as chat:
        fate = None
        try:
            yield chat
        except AmpError as error:
            fate = error.fate
            raise
        finally:
            in_doubt = fate == "unknown" or (chat.draft and chat.draft.tries != "none")
            if chat.move is not Move.WAIT and not in_doubt:
                with suppress(AmpError):  # the answer counts for more, and the broker tidies up
                    chat.close("answered" if chat.seq else "never began")
