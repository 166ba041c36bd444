"""The queue of turns. Every function here runs inside one of the store's transactions.

A job is deleted in the transaction that posts its answer and queues whatever follows from it. So
after a crash a turn has either happened in full or is still in the queue.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from amp_cli.team import rules
from amp_cli.team.model import NOTICE, Author, Cause, Channel, Job
from amp_cli.team.store import Store, storable


def queue(
    store: Store,
    chain: int,
    channel: Channel,
    cause: Cause,
    message: int,
    *,
    agent: str | None = None,
    thread: int | None = None,
) -> None:
    """Queue a turn that responds to `message`, by the channel's own agent unless one is named."""
    store.insert(
        "jobs",
        chain=chain,
        channel=channel.id,
        agent=agent or channel.name,
        cause=cause,
        message=message,
        thread=thread,
    )


def hand_off(
    store: Store, chain: int, sender: Channel, target: Channel, text: str
) -> tuple[int, int]:
    """Put a request to `target`. Returns its thread, and the request's id in that thread."""
    title = f"→ {target.display_name}"
    thread = store.insert("channels", kind="thread", display_name=title, parent=sender.id)
    sent = store.post(thread, Author.of(sender), text, chain)
    request = store.post(target.id, Author.of(sender), text, chain)
    queue(store, chain, target, "request", request, thread=thread)
    store.sql("UPDATE chains SET hand_offs = hand_offs + 1 WHERE id = ?", chain)
    return thread, sent


def members(store: Store, group: Channel) -> list[Channel]:
    """Return a group's agents in order."""
    return [store.agent(name) for name in group.members]


def ready(store: Store, runner: str) -> list[Job]:
    """Return the runner's jobs that may start now: each first in its channel, within the limit."""
    room = store.setting("parallel") - store.value("SELECT count(*) FROM jobs WHERE token > ''")
    # A group's turns all respond to the human's message, so one round ends before the next starts.
    return store.jobs(
        """token IS NULL
        AND (SELECT runner FROM chains WHERE id = jobs.chain) = ?
        AND id = (SELECT id FROM jobs AS other WHERE channel = jobs.channel
                  ORDER BY message, id LIMIT 1)
        ORDER BY id LIMIT ?""",
        runner,
        max(room, 0),
    )


def claim(store: Store, runner: str) -> list[Job]:
    """Start every job that may start. Those of agents archived meanwhile end instead."""
    claimed = []
    while jobs := ready(store, runner):
        job = replace(jobs[0], token=os.urandom(16).hex())
        store.sql("UPDATE jobs SET token = ? WHERE id = ?", job.token, job.id)
        if _is_archived(store, job):
            finish(store, job)
        else:
            claimed.append(job)
    return claimed


def runners(store: Store, *, running: bool = False) -> set[str | None]:
    """Return the runners that unfinished work belongs to. None stands for work that has none."""
    jobs = "SELECT chain FROM jobs WHERE token > ''" if running else "SELECT chain FROM jobs"
    rows = store.sql(f"SELECT runner FROM chains WHERE id IN ({jobs})")
    return {runner for (runner,) in rows}


def adopt(store: Store, gone: str | None, runner: str | None) -> None:
    """Take over from a runner that has ended. Its turns start again, and their tokens are void."""
    chains = "SELECT id FROM chains WHERE runner IS ? AND id IN (SELECT chain FROM jobs)"
    store.sql(f"UPDATE jobs SET token = NULL WHERE chain IN ({chains})", gone)
    store.sql(f"UPDATE chains SET runner = ? WHERE id IN ({chains})", runner, gone)


def finish(store: Store, job: Job, *, reply: str = "", error: str | None = None) -> None:
    """End a turn with its reply or its error, and queue what follows from it."""
    if not store.sql("DELETE FROM jobs WHERE id = ? AND token = ?", job.id, job.token).rowcount:
        return  # it was dropped, or another runner took it over
    requests = store.sql("SELECT sent FROM effects WHERE job = ? AND sent ORDER BY id", job.id)
    heard = [job.message, *(sent for (sent,) in requests)]
    store.sql("DELETE FROM effects WHERE job = ?", job.id)

    agent, channel = store.agent(job.agent), store.channel(job.channel)
    author, text = Author.of(agent), reply
    if _is_archived(store, job):
        author, text, reply = NOTICE, f"{agent.display_name} was archived before answering.", ""
        if job.cause == "human":
            _fail_chain(store, job, text)
    elif error is not None:
        author, text = NOTICE, storable(f"{agent.display_name} could not answer: {error}")
        if job.thread is None:
            _fail_chain(store, job, text)
    if not channel.archived:
        heard.append(store.post(channel.id, author, text, job.chain))

    if job.cause == "group":
        _pass_the_word(store, job, channel, reply)
        return
    for message in heard:
        store.insert("heard", agent=agent.name, message=message)
    if job.thread is not None:
        _return_answer(store, job.chain, store.channel(job.thread), author, text)


def end_archived(store: Store, but: Job | None) -> None:
    """End the running turns of what was just archived, so that their processes are stopped."""
    for job in store.running():
        if job != but and _is_archived(store, job):
            finish(store, job)


def drop_all(store: Store) -> int:
    """Give up every queued and running turn, leaving a notice of each. Returns their number."""
    jobs = store.jobs("true ORDER BY id")
    for job in jobs:
        text = f"{store.agent(job.agent).display_name} was stopped before answering."
        _fail_chain(store, job, text)
        for place in filter(None, (job.channel, job.thread)):
            if not store.channel(place).archived:
                store.post(place, NOTICE, text, job.chain, closes=place == job.thread)
    store.sql("DELETE FROM jobs")
    store.sql("DELETE FROM effects")
    return len(jobs)


def _fail_chain(store: Store, job: Job, why: str) -> None:
    store.sql("UPDATE chains SET error = ? WHERE id = ?", why, job.chain)


def _is_archived(store: Store, job: Job) -> bool:
    return store.channel(job.channel).archived or store.agent(job.agent).archived


def _return_answer(store: Store, chain: int, thread: Channel, author: Author, text: str) -> None:
    if thread.parent is not None and not thread.archived:  # it closed if the sender was archived
        answer = store.post(thread.id, author, text, chain, closes=True)
        queue(store, chain, store.channel(thread.parent), "answer", answer)


def _pass_the_word(store: Store, job: Job, group: Channel, reply: str) -> None:
    if group.archived:
        return

    def waiting() -> Sequence[Job]:
        return store.jobs("chain = ? AND channel = ? ORDER BY id", job.chain, group.id)

    passed_over = {job.agent, *(other.agent for other in waiting())}
    for name in rules.mentioned(reply, members(store, group)):
        if name not in passed_over:
            queue(store, job.chain, group, "group", job.message, agent=name)
    store.sql("UPDATE chains SET group_turns = group_turns + 1 WHERE id = ?", job.chain)
    if store.chain(job.chain).group_turns >= rules.MAX_ROUND_TURNS and (left := waiting()):
        store.sql("DELETE FROM jobs WHERE chain = ? AND channel = ?", job.chain, group.id)
        names = ", ".join(store.agent(other.agent).display_name for other in left)
        text = f"This round has had its {rules.MAX_ROUND_TURNS} turns. Still to speak: {names}."
        store.post(group.id, NOTICE, f"{text} Write here to go on.", job.chain)
