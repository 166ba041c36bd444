"""`gemini`: Gemini CLI, over ACP."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from amp_cli.atomic import write_file
from amp_cli.errors import RuntimeFailed
from amp_cli.protocol.usage import Usage
from amp_cli.runtimes.acp import AcpCli
from amp_cli.runtimes.agent_cli import SERVER, SYSTEM_PROMPT
from amp_cli.runtimes.answer import cut_short
from amp_cli.runtimes.base import Reply
from amp_cli.runtimes.pool import CliModel
from amp_cli.runtimes.prompt import Part

_RULE = '[[rule]]\ntoolName = "{}"\ndecision = "{}"\npriority = {}\n'

# The ways to log in that a variable chooses. Over ACP, Gemini does not look at these.
_LOGINS = {
    "GOOGLE_GENAI_USE_GCA": "oauth-personal",
    "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai",
    "GEMINI_CLI_USE_COMPUTE_ADC": "compute-default-credentials",
    "CLOUD_SHELL": "compute-default-credentials",
}
_GOOGLE_LOGINS = ("oauth-personal", "compute-default-credentials")
_SELECTED = re.compile(rb'^(?!\s*//).*"selectedType"\s*:\s*"([\w-]+)"', re.M)  # JSON with comments


class Gemini(AcpCli):
    """A `gemini --acp` process."""

    def start(self) -> None:
        # Otherwise it starts itself a second time, only to have a larger heap.
        self.env.setdefault("GEMINI_CLI_NO_RELAUNCH", "true")
        args, saved = ["--acp", "--skip-trust"], self._login_in_settings()
        login = next((way for name, way in _LOGINS.items() if self.env.get(name) == "true"), None)
        # ACP reports a reply that was cut short as finished. Only this record tells them apart,
        # but with a Google login it would also turn off the account's admin controls.
        self._responses = Path(self.file("responses.jsonl", ""))
        if (saved or login) not in _GOOGLE_LOGINS:
            args += ["--record-responses", str(self._responses)]
        if self.confined:
            self.env["GEMINI_SYSTEM_MD"] = self.file("system.md", SYSTEM_PROMPT)
            rules = [_RULE.format("*", "deny", 900)]
            # By full name: over ACP, a rule that names a server matches nothing.
            for tool in self.port.tools if self.port else ():
                rules.append(_RULE.format(f"mcp_{SERVER}_{tool.name}", "allow", 910))
            args += ["--policy", self.file("policy.toml", "\n".join(rules)), "--extensions", "none"]
            args += ["--allowed-mcp-server-names", SERVER if self.port else "none"]
        if login and not saved and self.confined:
            # `authenticate` would also save the choice in the user's settings.
            self.cwd = self.own_folder(f"gemini-{login}")
            self.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"  # --skip-trust comes too late for this
            (self.cwd / ".gemini").mkdir(exist_ok=True)
            settings = json.dumps({"security": {"auth": {"selectedType": login}}})
            write_file(self.cwd / ".gemini" / "settings.json", settings.encode())
        self.spawn(*args, *(["--model", self.spec.model] if self.spec.model else []))
        self.greet()
        if login and not saved and not self.confined:
            self.request("authenticate", methodId=login)

    def begin(self) -> None:
        self.new_session(with_tools=True)

    def say(self, head: str, parts: Sequence[Part]) -> Reply:
        used = self.prompt(head, parts).get("usage") or {}
        if (reason := self._finish_reason()) != "STOP":
            raise cut_short(reason)
        output = used.get("outputTokens")
        usage = Usage(
            used.get("inputTokens"),
            used.get("cachedReadTokens", 0) if used else None,
            output and output + used.get("thoughtTokens", 0),
        )
        return Reply(self.draft, usage=usage)

    def _finish_reason(self) -> str:
        """Return why the model ended its last streamed response, and empty the record."""
        reason = "STOP"
        try:
            with self._responses.open("r+b") as record:
                for line in record:
                    entry = json.loads(line)
                    for chunk in entry["response"] if entry["method"].endswith("Stream") else ():
                        for candidate in chunk.get("candidates") or ():
                            reason = candidate.get("finishReason") or reason
                record.truncate(0)
        except (OSError, ValueError, LookupError) as error:
            raise RuntimeFailed(
                f"Cannot tell whether gemini's reply is whole: {error}.",
                hint="Nothing was sent. Check that the temporary folder has room.",
            ) from error
        return reason

    def _login_in_settings(self) -> str | None:
        for folder in (self.cwd, self.env.get("GEMINI_CLI_HOME") or Path.home()):
            path = Path(folder, ".gemini", "settings.json")
            if path.is_file() and (found := _SELECTED.search(path.read_bytes())):
                return found[1].decode()
        return None


connect = partial(CliModel, Gemini)
