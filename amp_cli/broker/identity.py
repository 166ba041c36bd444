"""The files that give a workdir its identity on this broker."""

import os
from pathlib import Path

from amp_cli.atomic import privately
from amp_cli.broker.accounts import Credentials
from amp_cli.broker.errors import BadAccount
from amp_cli.database import storage_errors

AGENT_FILE = "AGENT.md"
KEY_FILE = ".env"


def agent_md(
    url: str, agent_id: str, address: str, name: str, role: str = "", system_prompt: str = ""
) -> str:
    """Return an AGENT.md with the header that the stock broker writes."""
    text = (
        "# Agent Identity\n\n"
        f"- **Name**: {name}\n"
        f"- **Role**: {role}\n"
        f"- **Address**: {address}\n"
        f"- **Agent ID**: {agent_id}\n"
        f"- **Broker URL**: {url}\n\n"
        "## System Prompt\n"
    )
    return f"{text}\n{system_prompt}\n" if system_prompt else text


def check_room(folder: Path) -> None:
    """Refuse a folder whose files a new identity would replace."""
    for name in (AGENT_FILE, KEY_FILE):
        if os.path.lexists(folder / name):
            raise BadAccount(
                f"{folder / name} already exists, and amp overwrites nothing.",
                hint=f"Give --dir another folder, or move its {AGENT_FILE} and {KEY_FILE} aside.",
            )


def write_workdir(folder: Path, url: str, agent: Credentials) -> None:
    """Write AGENT.md, and the key in a private .env."""
    name = agent.address.partition("@")[0]
    with storage_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / KEY_FILE, "wb", opener=privately) as file:
            file.write(f"AMP_API_KEY={agent.api_key}\n".encode())
        text = agent_md(url, agent.agent_id, agent.address, name)
        (folder / AGENT_FILE).write_bytes(text.encode())
