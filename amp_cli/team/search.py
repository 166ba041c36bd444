"""`history_search`: which messages answer a query, and the part of each to show.

Results come newest first and are not scored, since scoring reads every match of a common word.
"""

import re
from collections.abc import Sequence

from amp_cli.team.history import as_json
from amp_cli.team.model import TeamRefused
from amp_cli.team.store import TeamStore, searched
from amp_cli.tools import Result

MAX_PHRASES = 12
EXCERPT_CHARS = 600
_SAMPLE = 200  # matches of one word, enough to tell a rare word from a common one
_NO_ID = 2**63 - 1


def find(
    store: TeamStore,
    query: str,
    channel: int | None,
    before: int | None,
    limit: int,
    but: int | None,
) -> Result:
    """Return the messages that have all the words or, if none has, the rarest of them."""
    typed = [quoted or word for quoted, word in re.findall(r'["“]([^"”]*)["”]|([^\s"]+)', query)]
    phrases = [
        " ".join(re.findall(r"[^\s\0]+", one)) for one in typed if any(map(str.isalnum, one))
    ]
    phrases = list(dict.fromkeys(phrases))[:MAX_PHRASES]
    if not phrases:
        raise TeamRefused("The query has no word to look for.", hint="Give a few key words.")

    def matching(wanted: Sequence[str], most: int) -> list[int]:
        found = store.matching(wanted, channel, min(before or _NO_ID, _NO_ID), most + 1)
        return [id for id in found if id != but][:most]

    result: Result = {}
    ids = matching(phrases, limit + 1)
    if len(ids) > limit:
        result["note"] = f"There are older matches: search again with before {ids[limit - 1]}."
    elif not ids and len(phrases) > 1:
        hits = {one: found for one in phrases if (found := matching([one], _SAMPLE))}
        # Of two words that fill the sample, the rarer one reaches further back.
        phrases = sorted(hits, key=lambda one: (len(hits[one]), hits[one][-1]))
        weights: dict[int, float] = {}
        for found in hits.values():
            for id in found:
                weights[id] = weights.get(id, 0) + 1 / len(found)
        ids = sorted(weights, key=lambda id: (-weights[id], -id))
        if ids:
            result["note"] = "No message has all of these words. Those with the rarest come first."
    return {"messages": [_shown(store, id, phrases) for id in ids[:limit]], **result}


def _shown(store: TeamStore, id: int, phrases: Sequence[str]) -> Result:
    message = store.message(id)
    channel = store.channel(message.channel)
    text = searched(message.text, message.files)
    if len(text) > EXCERPT_CHARS:
        # The index matches other endings too, so a word's stem is the next best place.
        starts = [*phrases, *(phrase[:4] for phrase in phrases)]
        found = (re.search(re.escape(start), text, re.IGNORECASE) for start in starts)
        first = max(next((one.start() for one in found if one), 0) - EXCERPT_CHARS // 3, 0)
        last = first + EXCERPT_CHARS
        text = "…" * bool(first) + text[first:last] + "…" * (last < len(text))
    return {"channel": channel.name or str(channel.id), **as_json(message), "text": text}
