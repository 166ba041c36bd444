"""The queue of turns. Every function here runs inside one of the store's transactions.

A job is deleted in the transaction that posts its answer and queues whatever follows from it. So
after a crash a turn has either happened in full or is still in the queue.
"""

from dataclasses import replace

from amp_cli.team import rules, timing
from amp_cli.team.model import NOTICE, Author, Job, TeamChannel
from amp_cli.team.store import TeamStore, storable


def hand_off(
    store: TeamStore, chain: int, sender: TeamChannel, target: TeamChannel, text: str
) -> tuple[int, int]:
    """Put a request to `target`. Returns its thread, and the request's id in that thread."""
    title = f"→ {target.display_name}"
    thread = store.add_channel(kind="thread", display_name=title, parent=sender.id).id
    sent = store.post(thread, Author.of(sender), text, chain)
    request = store.post(target.id, Author.of(sender), text, chain)
    store.queue(chain, target, "request", request, thread=thread)
    store.count(chain, "hand_offs")
    return thread, sent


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


def finish(store: TeamStore, job: Job, *, reply: str = "", error: str | None = None) -> None:
    """End a turn with its reply or its error, and queue what follows from it."""
    if not store.jobs(id=job.id, token=job.token):
        return  # it was dropped, or another runner took it over
    heard = [job.message, *(effect.sent for effect in store.effects(job) if effect.sent)]
    store.remove(job)

    agent, channel = store.agent(job.agent), store.channel(job.channel)
    author, text = Author.of(agent), reply
    if _is_archived(store, job):
        author, text, reply = NOTICE, f"{agent.display_name} was archived before answering.", ""
        if job.cause == "human":
            store.fail_chain(job.chain, text)
    elif error is not None:
        author, text = NOTICE, storable(f"{agent.display_name} could not answer: {error}")
        if job.thread is None:
            store.fail_chain(job.chain, text)
    if not channel.archived:
        heard.append(store.post(channel.id, author, text, job.chain))

    if job.cause == "group":
        _pass_the_word(store, job, channel, reply)
        return
    for message in heard:
        store.hear(agent.name, message)
    if job.thread is not None:
        _return_answer(store, job.chain, store.channel(job.thread), author, text)


def end_archived(store: TeamStore, but: Job | None) -> None:
    """End the running turns of what was just archived, so that their processes are stopped."""
    for job in store.running():
        if job != but and _is_archived(store, job):
            finish(store, job)


def drop_all(store: TeamStore) -> int:
    """Give up every queued and running turn, leaving a notice of each. Returns their number."""
    jobs = store.jobs()
    for job in jobs:
        text = f"{store.agent(job.agent).display_name} was stopped before answering."
        store.fail_chain(job.chain, text)
        for place in filter(None, (job.channel, job.thread)):
            if not store.channel(place).archived:
                store.post(place, NOTICE, text, job.chain, closes=place == job.thread)
        store.remove(job)
    return len(jobs)


def _is_archived(store: TeamStore, job: Job) -> bool:
    return store.channel(job.channel).archived or store.agent(job.agent).archived


def _return_answer(
    store: TeamStore, chain: int, thread: TeamChannel, author: Author, text: str
) -> None:
    if thread.parent is not None and not thread.archived:  # it closed if the sender was archived
        answer = store.post(thread.id, author, text, chain, closes=True)
        store.queue(chain, store.channel(thread.parent), "answer", answer)


def _pass_the_word(store: TeamStore, job: Job, group: TeamChannel, reply: str) -> None:
    if group.archived:
        return
    this_round = {"chain": job.chain, "channel": group.id}
    passed_over = {job.agent, *(other.agent for other in store.jobs(**this_round))}
    for name in rules.mentioned(reply, members(store, group)):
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
