"""A turn's record of what its tool calls changed, so that running it again doubles nothing.

A restarted model seldom repeats itself word for word. So a call also counts as a repeat when it
has the subject of an earlier one: the same recipient, say. The caller is told so, and each earlier
call absorbs only one repeat, so a call that was really new goes through when it is made again.
"""

import json

import msgspec

from amp_cli.team.model import Job
from amp_cli.team.store import Store
from amp_cli.team.toolkit import Call, TeamTool
from amp_cli.tools import Result


def run_once(tool: TeamTool, call: Call, job: Job) -> Result:
    """Run a tool, unless an earlier attempt at this turn already did."""
    store = call.store
    given = {k: v for k, v in msgspec.to_builtins(tool).items() if v is not None}
    arguments = json.dumps(given, ensure_ascii=False)
    subject = str(getattr(tool, tool.subject) or job.agent) if tool.subject else arguments
    earlier = store.sql(
        """SELECT id, arguments, result FROM effects
        WHERE job = ? AND token != ? AND tool = ? AND subject = ?
        ORDER BY arguments != ?, id LIMIT 1""",
        *(job.id, job.token, tool.tool, subject, arguments),
    ).fetchone()
    if earlier:
        store.sql("UPDATE effects SET token = ? WHERE id = ?", job.token, earlier[0])
        result: Result = json.loads(earlier[2])
        if earlier[1] != arguments:
            result["note"] = (
                f"Not done again: before a restart you called {tool.tool} with {earlier[1]}. "
                "If this call is meant as a further one, make it again."
            )
        return result
    result = tool.run(call)
    store.insert(
        "effects",
        job=job.id,
        token=job.token,
        tool=tool.tool,
        subject=subject,
        arguments=arguments,
        result=json.dumps(result),
        sent=call.sent,
    )
    return result


def already_made(store: Store, job: Job) -> list[str]:
    """Name the calls that earlier attempts at this turn made."""
    rows = store.sql("SELECT tool, arguments FROM effects WHERE job = ? ORDER BY id", job.id)
    return [f"{tool} {arguments[:300]}" for tool, arguments in rows]
