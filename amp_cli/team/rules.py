"""The team's rules. Each takes values and returns a value or refuses, naming the wrong entry."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from amp_cli.errors import TooLarge
from amp_cli.protocol.text import harmless, one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.protocol.wire import MAX_FILES
from amp_cli.runtimes.base import ToolMode
from amp_cli.team.model import (
    AMP,
    COORDINATOR,
    OWNER,
    Categories,
    Person,
    TeamChannel,
    TeamRefused,
    Tier,
)

ARCHIVE = "Archive"
HOME_CATEGORY = {"agent": "Agents", "group": "Groups"}

MAX_NAME_CHARS = 32
MIN_MEMBERS, MAX_MEMBERS = 2, 6
MAX_HAND_OFFS = 8
MAX_AGENTS_PER_CHAIN = 20
MAX_ROUND_TURNS = 8
MAX_SCHEDULES_PER_AGENT = 20
MAX_PROMPT_CHARS = 4000
MAX_NOTES_CHARS = 8000
MAX_MESSAGE_CHARS = 100_000

# Discord refuses to post under such names, and a team must be able to move there.
_BANNED_WORDS = ("discord", "clyde")
_LIST_HINT = "agent_list shows the names. Display names do not work here."


def quoted(text: str) -> str:
    """Quote someone's entry for a refusal."""
    return f"'{one_line(text, 60)}'" if text == " ".join(text.split()) else repr(text[:60])


def check_name(name: str, holder: TeamChannel | None) -> None:
    """Refuse a name that a new agent or group cannot have. `holder` has it now, if anyone does."""
    if not re.fullmatch(rf"[a-z0-9-]{{1,{MAX_NAME_CHARS}}}", name):
        raise TeamRefused(
            f"The name {quoted(name)} is not allowed.",
            hint=f"Use 1 to {MAX_NAME_CHARS} lowercase letters, digits and hyphens.",
        )
    _check_words("name", name)
    if holder:
        whose = f"{'an archived' if holder.archived else 'another'} {holder.kind}"
        raise TeamRefused(f"The name {quoted(name)} is taken by {whose}.", hint="Choose another.")


def display_name(text: str) -> str:
    """Return a display name without the space around it."""
    text = text.strip()
    if not _is_label(text):
        raise TeamRefused(
            f"The display_name {quoted(text)} is not allowed.",
            hint=f"Use 1 to {MAX_NAME_CHARS} characters on one line.",
        )
    _check_words("display_name", text)
    return text


def _is_label(text: str) -> bool:
    one_plain_line = harmless(text) == text and "\n" not in text and "\t" not in text
    fits = len(text) <= MAX_NAME_CHARS and text == text.strip()
    return fits and one_plain_line and bool(_visible(text))


def _visible(text: str) -> str:
    return "".join(filter(str.isprintable, text)).strip()


def _check_words(field: str, text: str) -> None:
    if _visible(text).casefold() in (OWNER, AMP):
        raise TeamRefused(f"The {field} {quoted(text)} is reserved.", hint="Choose another.")
    for word in _BANNED_WORDS:
        if word in text.casefold():
            raise TeamRefused(
                f"The {field} {quoted(text)} may not contain '{word}'.", hint="Choose another."
            )


def not_blank(field: str, text: str) -> str:
    """Return `text`, if there is more to it than space."""
    if not text.strip():
        raise TeamRefused(f"{field} is blank.", hint="Give it some text.")
    return text


def checked_prompt(text: str) -> str:
    """Return `text`, if an agent can have it as its prompt."""
    if len(text) > MAX_PROMPT_CHARS:
        raise TooLarge(
            f"The prompt has {len(text):,} characters, and the limit is {MAX_PROMPT_CHARS:,}.",
            hint="Shorten it, and send the details as a message.",
        )
    return not_blank("prompt", text)


def checked_notes(notes: Sequence[str]) -> list[str]:
    """Return an agent's notes, each once and on one line, if they fit into every prompt."""
    lines = list(dict.fromkeys(filter(None, (" ".join(note.split()) for note in notes))))
    if (size := sum(map(len, lines))) > MAX_NOTES_CHARS:
        raise TeamRefused(
            f"The notes would have {size:,} characters, and the limit is {MAX_NOTES_CHARS:,}.",
            hint="First forget those that matter least.",
        )
    return lines


def may_steer(person: Person, speaker: Person) -> bool:
    """Say whether `person` may stop or retry work that is done for `speaker`."""
    same = person.outside_id is not None and person.outside_id == speaker.outside_id
    return (
        person.tier is Tier.OWNER
        or person.tier > speaker.tier
        or (same and person.tier == speaker.tier)
    )


def known(name: str, found: TeamChannel | None) -> TeamChannel:
    """Return what `name` was looked up as, if anything has that name."""
    if found is None:
        raise TeamRefused(
            f"No agent or group is named {quoted(name)}.",
            hint=_LIST_HINT,
            cli_hint="`amp team list` shows the names.",
        )
    return found


def active(name: str, found: TeamChannel | None, kind: str | None = None) -> TeamChannel:
    """Return what `name` was looked up as, if it is not archived and is of this kind."""
    found = known(name, found)
    if found.archived:
        raise TeamRefused(
            f"The {found.kind} {quoted(name)} is archived.",
            hint="Its channel can still be read, but nothing there answers or changes.",
        )
    if kind not in (None, found.kind):
        what = "a group, not an agent" if kind == "agent" else "an agent, not a group"
        raise TeamRefused(f"{quoted(name)} is {what}.", hint=_LIST_HINT)
    return found


def group_host(members: Sequence[str], host: str | None) -> str:
    """Check a new group's list of members, and return its host."""
    for index, name in enumerate(members[: MAX_MEMBERS + 1]):
        if name in members[:index]:
            raise TeamRefused(f"{quoted(name)} is in members twice.", hint="List each one once.")
    if not MIN_MEMBERS <= len(members) <= MAX_MEMBERS:
        raise TeamRefused(
            f"A group has {MIN_MEMBERS} to {MAX_MEMBERS} members, not {len(members)}.",
            hint="Change the list of members.",
        )
    if host is not None and host not in members:
        raise TeamRefused(f"The host {quoted(host)} is not a member.", hint="Choose a member.")
    return host or (COORDINATOR if COORDINATOR in members else members[0])


def check_grant(wanted: str, held: str) -> None:
    """Refuse to pass on more file and shell access than the granter holds."""
    rank = get_args(ToolMode).index  # listed from least to most
    if rank(wanted) > rank(held):
        raise TeamRefused(
            f"You cannot grant tools '{wanted}': you have '{held}'.",
            hint="Only the owner can allow more.",
        )


def tools_for(tier: Tier, held: ToolMode) -> ToolMode:
    """Return the file and shell access that an agent has while it works for this tier."""
    return held if tier is Tier.OWNER else "none"


def check_runtime(name: str) -> None:
    """Refuse the runtime that would need a person to answer for the agent."""
    if name == "human":
        raise TeamRefused("A team's agents cannot use the runtime 'human'.", hint="Choose another.")


def check_agents_made(name: str, agents_made: int) -> None:
    """Stop agents that make agents, whose tasks make agents, without end."""
    if agents_made >= MAX_AGENTS_PER_CHAIN:
        raise TeamRefused(
            f"{quoted(name)} was not made: agents have made {MAX_AGENTS_PER_CHAIN} agents "
            "without the human, which is the limit.",
            hint="Say what was done so far, and ask whether to continue.",
        )


def check_message(text: str, attachments: Sequence[Attachment]) -> None:
    """Refuse a human's message that is empty, or too much to show an agent whole."""
    if not text.strip() and not attachments:
        raise TeamRefused("The message is empty.", hint="Give it some text.")
    for what, size, limit in (
        ("characters", len(text), MAX_MESSAGE_CHARS),
        ("attachments", len(attachments), MAX_FILES),
    ):
        if size > limit:
            raise TooLarge(
                f"The message has {size:,} {what}, and the limit is {limit:,}.",
                hint="Send it in parts.",
            )


def named_files(names: Sequence[str], newest_first: Sequence[Attachment]) -> list[Attachment]:
    """Return the latest file of a conversation with each of these names."""
    there = {file.name: file for file in reversed(newest_first) if file.sha256}
    for name in names:
        if name not in there:
            listed = ", ".join(map(quoted, list(there)[-MAX_FILES:])) or "none"
            raise TeamRefused(
                f"Your conversation has no file named {quoted(name)}.", hint=f"It has {listed}."
            )
    return [there[name] for name in dict.fromkeys(names)]


def message_id(text: str, field: str = "around") -> str:
    """Return the id that an argument names."""
    if not re.fullmatch("[0-9]{1,20}", text):
        raise TeamRefused(f"{field} {quoted(text)} is not a message id.", hint="Ids are digits.")
    return text


def check_hand_off(sender: str, target: str, hand_offs: int) -> None:
    """Refuse a message to oneself, or one past the length of a chain."""
    if sender == target:
        raise TeamRefused(f"{quoted(target)} is you.", hint="Do the work in this turn.")
    if hand_offs >= MAX_HAND_OFFS:
        raise TeamRefused(
            f"Not sent to {quoted(target)}: agents have passed {MAX_HAND_OFFS} messages "
            "without the human, which is the limit.",
            hint="Say what was done so far, and ask whether to continue.",
        )


def after_archive(
    target: TeamChannel, groups: Sequence[TeamChannel], caller: str | None
) -> list[TeamChannel]:
    """Return every channel that archiving `target` changes, as it will be, `target` first."""
    if target.name == COORDINATOR:
        raise TeamRefused(f"'{COORDINATOR}' cannot be archived.", hint="A team always has it.")
    if target.name == caller:
        raise TeamRefused(
            f"{quoted(target.name)} cannot archive itself.", hint="Ask the owner to do it."
        )
    changed = [replace(target, archived=True)]
    for group in groups:
        if not group.archived and target.name in group.members:
            members = [name for name in group.members if name != target.name]
            host = members[0] if group.host == target.name else group.host
            too_few = len(members) < MIN_MEMBERS
            changed.append(replace(group, members=members, host=host, archived=too_few))
    return changed


def category_kind(category: str) -> str:
    """Say whether agents or groups go under this category."""
    base, hyphen, suffix = category.partition("-")
    for kind, home in HOME_CATEGORY.items():
        if base == home and (not hyphen or _is_label(suffix)):
            return kind
    raise TeamRefused(
        f"The category {quoted(category)} is not allowed.",
        hint="Use Agents, Agents-<suffix>, Groups or Groups-<suffix>, "
        f"with a suffix of 1 to {MAX_NAME_CHARS} characters on one line.",
    )


def check_category(category: str, name: str, kind: str) -> None:
    """Refuse to put an agent under Groups, or a group under Agents."""
    if category_kind(category) != kind:
        home = HOME_CATEGORY[kind]
        raise TeamRefused(
            f"The {kind} {quoted(name)} cannot go under {quoted(category)}.",
            hint=f"Put it under {home} or {home}-<suffix>.",
        )


def placed(categories: Categories, name: str, category: str) -> Categories:
    """Return the categories with `name` last in `category`, and nowhere else."""
    result = {title: [n for n in names if n != name] for title, names in categories.items()}
    result.setdefault(category, []).append(name)
    return _tidy(result)


def arranged(
    categories: Categories,
    wanted: Sequence[tuple[str, Sequence[str]]],
    channels: Mapping[str, TeamChannel],
) -> Categories:
    """Return the categories with what is listed first, and the rest following as it was."""
    if not wanted:
        raise TeamRefused("categories is empty.", hint="List at least one category.")
    result: Categories = {}
    listed: set[str] = set()
    for category, names in wanted:
        category_kind(category)
        if category in result:
            raise TeamRefused(
                f"The category {quoted(category)} is listed twice.", hint="Merge them."
            )
        if not names:
            raise TeamRefused(
                f"The category {quoted(category)} lists no channels.",
                hint="Leave it out. A category is deleted when its last channel moves away.",
            )
        for name in names:
            if name in listed:
                raise TeamRefused(f"{quoted(name)} is listed twice.", hint="List each one once.")
            check_category(category, name, active(name, channels.get(name)).kind)
            listed.add(name)
        result[category] = list(names)
    for category, names in categories.items():
        result.setdefault(category, []).extend(name for name in names if name not in listed)
    return _tidy(result)


def _tidy(categories: Categories) -> Categories:
    order = sorted(categories, key=lambda title: title == ARCHIVE)
    return {title: categories[title] for title in order if categories[title]}
