import json
from pathlib import Path

import pytest

from amp_cli.errors import UsageError
from amp_cli.skills import find_skill

BODY = "# Review\n\nBe brief. 你好\n\n---\n\nThen stop."
CLEAN = f"---\nname: review\ndescription: Review a diff.\n---\n\n{BODY}\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("---\n", "--- \n", 2),
        CLEAN.replace("Review a diff.", ">-\n  Review\n  a diff."),
        CLEAN.replace("Review a diff.", "'Review a diff.'  # short"),
        CLEAN.replace("name: review", "argument-hint: [file] [depth]\n\tname: other"),
    ],
)
def test_a_skill_reads_the_same_however_it_was_saved(workdir, save, content):
    save(content)
    skill = find_skill(workdir, "review")
    assert (skill.name, skill.description, skill.body) == ("review", "Review a diff.", BODY)


@pytest.mark.parametrize("text", ["Use when: asked", "[draft] Review", "*bold*", "[[[", "no"])
def test_a_description_that_is_not_yaml_text_stands_as_typed(workdir, save, text):
    save(CLEAN.replace("Review a diff.", text))
    assert find_skill(workdir, "review").description == text


def test_front_matter_is_optional_and_case_is_ignored(workdir, save):
    save(BODY, ".claude/skills/Review/skill.md")
    assert find_skill(workdir, "/review").body == BODY


def test_a_txt_that_an_editor_added_is_ignored(workdir, save):
    save("Added", "skills/review/SKILL.md.txt")
    assert find_skill(workdir, "review").body == "Added"
    save(CLEAN)
    assert find_skill(workdir, "review").body == BODY


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\nname: review\nBe brief.\n", "does not end"),
        ("---\nname: review\n---\n \n", "no instructions"),
        ("", "no instructions"),
        ("Café".encode("cp1252"), "not valid utf-8"),
    ],
)
def test_a_broken_skill_is_named_and_does_not_hide_the_others(amp, save, content, cause):
    save(content)
    shown, listed = amp("skills", "show", "review"), amp("skills", "list")
    assert (shown.status, listed.status) == (2, 0)
    assert cause in shown.err
    assert cause in listed.err
    assert "agentstartchat" in listed.out


def test_the_workdir_comes_before_home_and_home_before_amp(amp, workdir, save):
    save("Home", Path.home() / ".claude/skills/agentjoinchat/SKILL.md")
    assert find_skill(workdir, "agentjoinchat").body == "Home"
    path = save("Here", ".opencode/skills/agentjoinchat/SKILL.md")
    listed = [json.loads(line) for line in amp("skills", "list", "--json").out.splitlines()]
    assert [one["name"] for one in listed] == ["agentjoinchat", "agentstartchat"]
    assert Path(listed[0]["path"]).samefile(path)


@pytest.mark.parametrize("name", ["elsewhere/x", "elsewhere/x/SKILL.md"])
def test_a_path_works_as_a_name(workdir, save, name):
    save(CLEAN, "elsewhere/x/SKILL.md")
    assert find_skill(workdir, name).body == BODY


@pytest.mark.parametrize("name", ["", ".env", "x" * 5000 + ".md", "../nothing"])
def test_other_names_find_nothing(workdir, save, name):
    save("KEY=1", ".env")
    with pytest.raises(UsageError, match="no skill"):
        find_skill(workdir, name)


def test_a_typo_gets_a_suggestion(amp, save):
    save(CLEAN)
    assert "Did you mean review?" in amp("run", "reveiw").err


def test_a_skill_cannot_control_the_terminal(amp, save):
    save(CLEAN.replace("Review", "\x1b[2J"))
    assert "\x1b" not in amp("skills", "list").out + amp("skills", "show", "review").out
