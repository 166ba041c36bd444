"""The tools with which people see and steer the work. Agents are not offered them."""

from dataclasses import replace
from typing import Annotated, ClassVar

from msgspec import Meta

from amp_cli.protocol.text import one_line
from amp_cli.team import liveness, rules, turns
from amp_cli.team.model import COORDINATOR, Job, TeamChannel, TeamRefused, Tier
from amp_cli.team.store import USAGE_FIELDS, TeamStore
from amp_cli.team.toolkit import TeamCall, TeamTool
from amp_cli.tools import Result

Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600, description="In seconds")]
Target = Annotated[str | None, Meta(description="An agent or group; default: the whole team")]


class _ForPeople(TeamTool):
    tier: ClassVar = Tier.MEMBER
    for_agents: ClassVar = False


class TeamStatus(_ForPeople):
    """Show who is working, on what and for how long, what is queued, what failed, and the tokens
    and cost so far."""

    tool: ClassVar = "team_status"
    changes: ClassVar = False

    def run(self, call: TeamCall) -> Result:
        store, now = call.store, call.store.clock.now().timestamp()
        with store.reading():
            alive = {one for one in store.runners() if one and liveness.is_alive(store.path, one)}
            working, queued = [], []
            for job in store.jobs():
                if job.token and store.chain(job.chain).runner in alive:
                    seconds = round(max(now - (job.started or now), 0), 1)
                    working.append(_entry(store, job) | {"seconds": seconds})
                else:
                    queued.append(_entry(store, job))
            failed = [
                _entry(store, failure.job) | {"error": store.message(failure.notice).text}
                for failure in turns.retryable(store)
            ]
            agents = store.usage()
            said = {key: [a[key] for a in agents if a[key] is not None] for key in USAGE_FIELDS}
            return {
                "working": working,
                "queued": queued,
                "failed": failed,
                "usage": {key: sum(values) if values else None for key, values in said.items()},
                "agents": agents,
                "running": bool(alive or liveness.schedulers(store)),
                **_limits(store),
            }


class TeamUpdate(TeamTool):
    """Change how many turns may run at once, or how long every agent's turn may take."""

    tool: ClassVar = "team_update"
    for_agents: ClassVar = False

    parallel: Annotated[int, Meta(ge=1, le=64)] | None = None
    turn_timeout: Seconds | None = None

    def run(self, call: TeamCall) -> Result:
        store = call.store
        if self.parallel:
            store.set("parallel", self.parallel)
        if self.turn_timeout:
            for agent in store.channels(kind="agent"):
                setup = store.setup(agent.name)
                runtime = replace(setup.runtime, timeout_seconds=self.turn_timeout)
                store.set_up(agent.name, replace(setup, runtime=runtime))
        return _limits(store)


class TurnStop(_ForPeople):
    """Give up the queued and running turns of one agent or group, or of the whole team. Nothing
    that was said is lost, and an agent that waits for an answer is told."""

    tool: ClassVar = "turn_stop"

    name: Target = None

    def run(self, call: TeamCall) -> Result:
        target = _target(call, self.name)
        jobs = _steerable(call, [job for job in call.store.jobs() if turns.is_for(job, target)])
        turns.stop(call.store, jobs, wake_senders=target is not None)
        return {"stopped": len(jobs)}


class TurnRetry(_ForPeople):
    """Try the latest failed or stopped turn again: one agent's or group's, or the team's."""

    tool: ClassVar = "turn_retry"

    name: Target = None

    def run(self, call: TeamCall) -> Result:
        store, target = call.store, _target(call, self.name)
        failed = {one.job: one for one in turns.retryable(store) if turns.is_for(one.job, target)}
        if not failed:
            whose = f" of {rules.quoted(target.name)}" if target else ""
            raise TeamRefused(
                f"There is no failed or stopped turn{whose} to try again.",
                hint="To ask for something else, write a message.",
            )
        job = _steerable(call, list(failed))[-1]
        turns.retry(store, failed[job])
        call.started = job.chain
        return _entry(store, job)


def _target(call: TeamCall, name: str | None) -> TeamChannel | None:
    return None if name is None else rules.active(name, call.store.find(name))


def _steerable(call: TeamCall, jobs: list[Job]) -> list[Job]:
    mine = [j for j in jobs if rules.may_steer(call.person, call.store.chain(j.chain).person)]
    if jobs and not mine:
        raise TeamRefused(
            f"That work is not {call.person.name}'s, nor for someone of a lower tier.",
            hint="Ask whoever began it, or the owner.",
        )
    return mine


def _entry(store: TeamStore, job: Job) -> Result:
    message, channel = store.message(job.message), store.channel(job.channel)
    return {
        "agent": job.agent,
        "channel": channel.name or job.agent,
        "contact": channel.contact,
        "from": message.author.shown,
        "text": one_line(message.text or ", ".join(message.file_names)),
    }


def _limits(store: TeamStore) -> Result:
    timeout = store.setup(COORDINATOR).runtime.timeout_seconds
    return {"parallel": store.setting("parallel"), "turn_timeout": timeout}
