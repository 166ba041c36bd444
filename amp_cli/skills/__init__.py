"""Agent Skills: reading and finding SKILL.md files, running them, and installing amp's own."""

from amp_cli.skills.finding import find_skill, skill_files
from amp_cli.skills.reading import Skill, read_skill

__all__ = ["Skill", "find_skill", "read_skill", "skill_files"]
