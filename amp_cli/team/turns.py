"""The queue of turns. Every function here runs inside one of the store's transactions.

A job is deleted in the transaction that posts its answer and queues whatever follows from it. So
after a crash a turn has either happened in full or is still in the queue.
"""

from collections.abc import Sequence
from dataclasses import replace

from amp_cli.protocol.transcript import Attachment
from amp_cli.team import mentions, rules, timing
from amp_cli.team.model import NOTICE, Author, Failure, Job, TeamChannel
from amp_cli.team.store import TeamStore, storable


def hand_off(
    store: TeamStore,
    chain: int,
    sender: TeamChannel,
    target: TeamChannel | str,
    text: str,
    files: Sequence[Attachment],
    restricted: bool,
) -> tuple[int, int]:
    """Put a request to a teammate or a contact. Returns its thread, and its id in that thread."""
    thread, sent = _open_thread(store, chain, sender, target, text, files)
    if isinstance(target, str):
        store.queue(chain, thread, "contact", sent, sender.name, thread.id, restricted)
    else:
        request = store.post(target.id, Author.of(sender), text, chain, attachments=files)
        store.queue(chain, target, "request", request, None, thread.id, restricted)
    store.count(chain, "hand_offs")
    return thread.id, sent


def _open_thread(
    store: TeamStore,
    chain: int,
    sender: TeamChannel,
    target: TeamChannel | str,
    text: str,
    files: Sequence[Attachment],
) -> tuple[TeamChannel, int]:
    contact = target if isinstance(target, str) else None
    whom = Author.of_contact(target) if isinstance(target, str) else Author.of(target)
    thread = store.add_channel(
        kind="thread", display_name=f"→ {whom.shown}", parent=sender.id, contact=contact
    )
    return thread, store.post(thread.id, Author.of(sender), text, chain, attachments=files)


def fire_schedules(store: TeamStore) -> None:
    """Queue one turn for each schedule that is due, and move it on to its next run."""
    now = store.clock.now()
    for schedule in store.schedules(due_by=now):
        agent = store.agent(schedule.agent)
        if timing.is_timely(schedule.due, schedule.repeat, now):
            chain = store.start_chain(schedule.person)
            text = f"Scheduled: {schedule.title}\n\n{schedule.prompt}"
            store.queue(chain, agent, "schedule", store.post(agent.id, NOTICE, text, chain))
        else:
            late = f"it is over {timing.MAX_LATE_HOURS} hours late"
            store.post(agent.id, NOTICE, f"Skipped the schedule '{schedule.title}': {late}.", None)
        if schedule.repeat:
            following = timing.next_run(schedule.repeat, now, schedule.due)
            store.save_schedule(replace(schedule, due=following))
        else:
            store.cancel(schedule)


def members(store: TeamStore, group: TeamChannel) -> list[TeamChannel]:
    """Return a group's agents in order."""
    return [store.agent(name) for name in group.members]


def claim(store: TeamStore, runner: str) -> list[Job]:
    """Start every job that may start. Those of agents archived meanwhile end instead."""
    claimed = []
    while job := store.next_job(runner):
        job = store.start(job)
        if _is_archived(store, job):
            finish(store, job)
        else:
            claimed.append(job)
    return claimed


def finish(
    store: TeamStore,
    job: Job,
    *,
    reply: str = "",
    error: str | None = None,
    attachments: Sequence[Attachment] = (),
) -> None:
    """End a turn with its reply or its error, and queue what follows from it."""
    if not store.jobs(id=job.id, token=job.token):
        return  # it was stopped, or another runner took it over
    who = answerer(store, job)
    if _is_archived(store, job):
        text = f"{who.shown} was archived before answering."
        if job.cause == "human":
            store.fail_chain(job.chain, text)
        _end(store, job, NOTICE, text)
    elif error is not None:
        text = storable(f"{who.shown} could not answer: {error}")
        if job.thread is None:
            store.fail_chain(job.chain, text)
        _end(store, job, NOTICE, text)
    else:
        if job.cause != "answer":  # it has taken on something newer than its failures here
            store.forget_failures(job.agent, job.channel, 0, job.message)
        _end(store, job, who, reply, attachments)


def answerer(store: TeamStore, job: Job) -> Author:
    """Return who is to answer a job."""
    contact = job.cause == "contact" and store.channel(job.channel).contact
    return Author.of_contact(contact) if contact else Author.of(store.agent(job.agent))


def is_for(job: Job, target: TeamChannel | None) -> bool:
    """Say whether a job is this agent's, or in this group. With no target, every job is."""
    return target is None or target.name == job.agent or target.id == job.channel


def stop(store: TeamStore, jobs: Sequence[Job], *, wake_senders: bool) -> None:
    """Give up these turns. Their agents, and those that wait for them, still get to see it all."""
    for job in jobs:
        text = f"{answerer(store, job).shown} was stopped before answering."
        wakes = wake_senders and job.cause == "request"
        if not wakes:
            store.fail_chain(job.chain, text)
        _end(store, job, NOTICE, text, goes_on=wakes)


def retry(store: TeamStore, failure: Failure) -> None:
    """Queue a turn again, in its chain and with its rights. Its tool calls are not doubled."""
    job, channel, thread = failure.job, store.channel(failure.job.channel), None
    store.forget_failures(job.agent, job.channel, failure.notice, failure.notice)
    store.reopen_chain(job.chain)
    message = job.message
    if job.thread is not None:  # it closed with the bad news, so the answer needs a new one
        sender = store.channel(store.channel(job.thread).parent or 0)
        if not sender.archived:
            asked, target = store.message(message), channel.contact or channel
            opened, sent = _open_thread(store, job.chain, sender, target, asked.text, asked.files)
            thread = opened.id
            if channel.contact:
                channel, message = opened, sent
    id = store.queue(job.chain, channel, job.cause, message, job.agent, thread, job.restricted)
    for effect in failure.effects:
        store.save_effect(replace(effect, id=None, job=id))


def retryable(store: TeamStore) -> list[Failure]:
    """Return the failed and stopped turns whose agents are still there, oldest first."""
    return [failure for failure in store.failures() if not _is_archived(store, failure.job)]


def _end(
    store: TeamStore,
    job: Job,
    author: Author,
    text: str,
    attachments: Sequence[Attachment] = (),
    *,
    goes_on: bool = True,
) -> None:
    """Take a job out of the queue and post its outcome. If it `goes_on`, queue what follows."""
    effects, channel, outcome = store.effects(job), store.channel(job.channel), None
    store.remove(job)
    if job.cause != "contact":
        if not channel.archived:
            outcome = store.post(channel.id, author, text, job.chain, attachments=attachments)
        if job.cause != "group":
            for message in filter(None, (job.message, *(e.sent for e in effects), outcome)):
                store.hear(job.agent, message)
        elif goes_on:
            _pass_the_word(store, job, channel, "" if author is NOTICE else text)

    thread = store.channel(job.thread) if job.thread else None
    if thread and thread.parent and not thread.archived:  # it closed if the sender was archived
        sender = store.channel(thread.parent)
        answer = store.post(
            thread.id, author, text, job.chain, attachments=attachments, closes=True
        )
        outcome = outcome or answer
        if goes_on:
            restricted = job.restricted or job.cause == "contact"
            store.queue(job.chain, sender, "answer", answer, restricted=restricted)
        else:
            store.hear(sender.name, answer)
    if author is NOTICE and outcome and not _is_archived(store, job):
        store.add_failure(Failure(outcome, job, effects))


def end_archived(store: TeamStore, but: Job | None) -> None:
    """End the running turns of what was just archived, so that their processes are stopped."""
    for job in store.running():
        if job != but and _is_archived(store, job):
            finish(store, job)


def _is_archived(store: TeamStore, job: Job) -> bool:
    channel = store.channel(job.channel)
    return (channel.archived and not channel.contact) or store.agent(job.agent).archived


def _pass_the_word(store: TeamStore, job: Job, group: TeamChannel, reply: str) -> None:
    if group.archived:
        return
    this_round = {"chain": job.chain, "channel": group.id}
    passed_over = {job.agent, *(other.agent for other in store.jobs(**this_round))}
    for name in mentions.mentioned(reply, members(store, group)):
        if name not in passed_over:
            store.queue(job.chain, group, "group", job.message, agent=name)
    store.count(job.chain, "group_turns")
    left = store.jobs(**this_round)
    if left and store.chain(job.chain).group_turns >= rules.MAX_ROUND_TURNS:
        for other in left:
            store.remove(other)
        names = ", ".join(store.agent(other.agent).display_name for other in left)
        text = f"This round has had its {rules.MAX_ROUND_TURNS} turns. Still to speak: {names}."
        store.post(group.id, NOTICE, f"{text} Write here to go on.", job.chain)
