"""A workdir's address book: the links that others gave it, and what its listener must remember.

Who may call is not here. That is the broker's to know, and it keeps only hashes.
"""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from amp_cli.database import SqliteFile
from amp_cli.errors import UsageError
from amp_cli.protocol.contacts import ContactLink, parse_link, parse_name
from amp_cli.secrets import CONTACT_VARIABLE, new_key
from amp_cli.workdir.folders import CONTACTS_FILE, STATE_FOLDER, state_folder

MIGRATIONS = [
    [
        "CREATE TABLE links (name TEXT PRIMARY KEY, url TEXT NOT NULL, secret TEXT NOT NULL)",
        "CREATE TABLE own_key (one INTEGER PRIMARY KEY, value TEXT NOT NULL)",
        "CREATE TABLE replies (contact TEXT NOT NULL, began_at REAL NOT NULL)",
        "CREATE INDEX replies_by_contact ON replies (contact, began_at)",
    ]
]


class NoSuchContact(UsageError):
    """The workdir has no contact of this name."""

    code = "no_such_contact"


class ContactBook(SqliteFile):
    """One private SQLite file. Any thread may use it."""

    def __init__(self, workdir: Path) -> None:
        super().__init__(state_folder(workdir) / CONTACTS_FILE, MIGRATIONS)

    @staticmethod
    def exists(workdir: Path) -> bool:
        """Say whether the workdir has one, without creating anything."""
        return (workdir / STATE_FOLDER / CONTACTS_FILE).exists()

    def links(self) -> dict[str, ContactLink]:
        """Return whom we may call, by name."""
        rows = self._rows("SELECT name, url, secret FROM links ORDER BY name")
        return {name: ContactLink(url, secret) for name, url, secret in rows}

    def add(self, name: str, link: ContactLink) -> None:
        """Save a link. It cannot be had again from its maker, so none is ever overwritten."""
        with self._writing(durable=True) as db:
            row = name, link.broker_url, link.secret
            db.execute("INSERT OR IGNORE INTO links VALUES (?, ?, ?)", row)
        if self.links().get(name) != link:
            raise UsageError(
                f"Another link is already saved as {name}.",
                hint="Choose another name, or forget that link first.",
                cli_hint=f"Choose another name, or first run `amp contacts remove {name} --link`.",
            )

    def forget(self, name: str) -> bool:
        """Erase a link, and say whether there was one."""
        self._rows("PRAGMA secure_delete = ON")
        with self._writing(durable=True) as db:
            return db.execute("DELETE FROM links WHERE name = ?", (name,)).rowcount > 0

    def own_key(self, *, create: bool = False) -> str | None:
        """Return the key under which this workdir takes calls on the built-in broker."""
        if create:
            with self._writing(durable=True) as db:
                db.execute("INSERT OR IGNORE INTO own_key VALUES (1, ?)", (new_key(),))
        return next((str(key) for (key,) in self._rows("SELECT value FROM own_key")), None)

    def count_reply(self, contact: str, now: float, *, since: float, most: int) -> bool:
        """Count one more reply to a contact, unless `most` were begun after `since`."""
        with self._writing(durable=False) as db:
            db.execute("DELETE FROM replies WHERE contact = ? AND began_at <= ?", (contact, since))
            added = db.execute(
                "INSERT INTO replies SELECT ?1, ?2 "
                "WHERE (SELECT count(*) FROM replies WHERE contact = ?1) < ?3",
                (contact, now, most),
            )
        return added.rowcount == 1


def saved_links(workdir: Path) -> dict[str, ContactLink]:
    """Return the links in a workdir's book, without creating one."""
    if not ContactBook.exists(workdir):
        return {}
    with closing(ContactBook(workdir)) as book:
        return book.links()


def contact_names(workdir: Path, settings: Mapping[str, str]) -> list[str]:
    """Return whom a workdir can call: by its book, and by AMP_CONTACT_ variables."""
    saved = saved_links(workdir)
    variables = {one for one in settings if one.startswith(CONTACT_VARIABLE) and settings[one]}
    others = variables - set(map(_variable, saved))
    return sorted([*saved, *(one.removeprefix(CONTACT_VARIABLE).lower() for one in others)])


def find_link(
    workdir: Path, settings: Mapping[str, str], who: str
) -> tuple[str | None, ContactLink]:
    """Return the name, if it has one, and the link that a name or a pasted link stands for."""
    if "/" in who:
        pasted = parse_link(who)
        if pasted.is_a2a and pasted.secret:  # a chat finds its token again by the contact's name
            raise UsageError(
                "An A2A agent's token cannot be given beside its URL here.",
                hint=f"Save both as a contact, or put both in {CONTACT_VARIABLE}NAME.",
            )
        saved = saved_links(workdir).items() if pasted.is_a2a else ()
        same = [pair for pair in saved if pair[1].broker_url == pasted.broker_url]
        return same[0] if len(same) == 1 else (None, pasted)
    if not who.strip():
        raise UsageError(
            "The contact to call is empty.", hint="If it comes from a variable, that is not set."
        )
    name = parse_name(who)
    if link := saved_links(workdir).get(name):
        return name, link
    # An exported link comes first, or a cloned .env could take a CI job's questions elsewhere.
    if text := os.environ.get(_variable(name)) or settings.get(_variable(name)):
        try:
            return name, parse_link(text)
        except UsageError as error:
            error.message = f"{_variable(name)} cannot be used. {error.message}"
            raise
    known = contact_names(workdir, settings)
    there_are = f"It has: {', '.join(known[:20])}. " if known else ""
    raise NoSuchContact(
        f"This workdir has no link for {name}.",
        hint=f"{there_are}Its owner can add the link that {name} gave them.",
        cli_hint=f"{there_are}Save one with `amp contacts add {name} LINK`, "
        f"or put it in {_variable(name)}.",
    )


def _variable(name: str) -> str:
    return CONTACT_VARIABLE + re.sub(r"[.-]", "_", name).upper()
