"""A turn's record of what its tool calls changed, so that running it again doubles nothing.

A restarted model seldom repeats itself word for word. So a call also counts as a repeat when it
has the subject of an earlier one: the same recipient, say. The caller is told so, and each earlier
call absorbs only one repeat, so a call that was really new goes through when it is made again.
"""

import json
from dataclasses import replace

import msgspec

from amp_cli.team.model import Effect, Job
from amp_cli.team.toolkit import TeamCall, TeamTool
from amp_cli.tools import Result


def run_once(tool: TeamTool, call: TeamCall, job: Job) -> Result:
    """Run a tool, unless an earlier attempt at this turn already did."""
    store = call.store
    given = {k: v for k, v in msgspec.to_builtins(tool).items() if v is not None}
    arguments = json.dumps(given, ensure_ascii=False)
    subject = str(getattr(tool, tool.subject) or job.agent) if tool.subject else arguments
    earlier = [
        effect
        for effect in store.effects(job)
        if effect.token != job.token and (effect.tool, effect.subject) == (tool.tool, subject)
    ]
    if not earlier:
        result = tool.run(call)
        made = (tool.tool, subject, arguments, json.dumps(result), call.sent)
        store.save_effect(Effect(None, job.id, job.token, *made))
        return result
    closest = min(earlier, key=lambda effect: effect.arguments != arguments)
    store.save_effect(replace(closest, token=job.token))
    first: Result = json.loads(closest.result)
    if closest.arguments != arguments:
        first["note"] = (
            f"Not done again: before a restart you called {tool.tool} with {closest.arguments}. "
            "If this call is meant as a further one, make it again."
        )
    return first
