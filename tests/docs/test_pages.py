"""What the manual says exists: its commands, options and links."""

import re
import shlex

import pytest

from tests.docs.reference import PAGE, ROOT, contexts, reference

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = {context.command_path: context for context in contexts()}


def test_the_command_reference_is_current():
    assert PAGE.read_text("utf-8") == reference(), "run `make docs`"


@pytest.mark.parametrize("path", COMMANDS)
def test_every_commands_help_has_an_example(path):
    command = COMMANDS[path].command
    assert getattr(command, "commands", None) or path in command.help.partition("\b")[2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_shown_exists(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    code = "\n".join(re.findall(r"(?ms)^```(?:sh|console)\n(.*?)^```", text))
    shown = re.findall(r"`(amp [^`]+)`", text) + re.findall(r"\bamp(?: -C \S+)? [a-z-].*", code)
    if page == PAGE:
        shown += re.findall(r"(?m)^ +(amp [a-z-].*)", text)
    for line in shown:
        words = shlex.split(re.sub(r" -C \S+|\)$", "", line), comments=True)
        path = "amp"
        for word in words[1:]:
            if not getattr(COMMANDS[path].command, "commands", None) or word.startswith("-"):
                break
            path += f" {word}"
            assert path in COMMANDS, line
        context = COMMANDS[path.replace("amp run", f"amp {_run_natively(words)}")]
        params = context.command.get_params(context)
        known = {flag for param in params for flag in (*param.opts, *param.secondary_opts)}
        assert {word for word in words if re.fullmatch("--[a-z-]+", word)} <= known, line


def _run_natively(words):
    return next((word[5:] for word in words if word in ("agentstartchat", "agentjoinchat")), "run")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub("`[^`]*`", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            slugs = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
            assert anchor in slugs, f"{target}#{anchor}"
