"""Running a skill: one turn of a runtime, with the skill as its instructions."""

from contextlib import closing

from amp_cli.errors import UsageError
from amp_cli.runtimes import Host, RuntimeSpec, Turn, load
from amp_cli.skills.reading import Skill
from amp_cli.workdir.identity import Workdir

PLACEHOLDER = "$ARGUMENTS"


def run_skill(skill: Skill, request: str, workdir: Workdir, spec: RuntimeSpec) -> str:
    """Return the runtime's answer to `request`, which may be empty."""
    if spec.name == "human":
        raise UsageError(
            "A skill needs a model or a program to run it.",
            hint="Choose one with --runtime or --exec, or read it with `amp skills show`.",
        )
    task = (
        "Carry out the skill below for your owner. Your one message is the whole answer: "
        "nobody will reply to it."
    )
    if spec.tools != "none":
        folder = skill.path.parent.resolve()
        if folder.is_relative_to(workdir.path.resolve()):
            folder = folder.relative_to(workdir.path.resolve())
        task += f" The skill's own files are in {folder.as_posix()}."
    body = skill.body.replace(PLACEHOLDER, request)
    turn = Turn(
        prompt=request,
        role="agent",
        me=skill.name,
        instructions="\n\n".join(filter(None, (workdir.profile, task, body))),
    )
    secrets = list(workdir.secrets.values())
    host = Host(
        workdir=workdir.path,
        secrets=secrets,
        settings=workdir.settings,
        readable=[skill.path.parent],
    )
    with closing(load(spec, host)) as runtime:
        return runtime.reply(turn).body
