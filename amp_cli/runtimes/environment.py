"""The environment that a runtime's process gets: ours, less the keys it has no use for."""

import os

from amp_cli.runtimes.base import Host
from amp_cli.secrets import KEY_PREFIX, Exported, redact

_AMP_KEYS = ("AMP_API_KEY", "AGENT_MAILER_", "DISCORD_BOT_TOKEN")

# How programs find and pay for their model. These may hold a secret of .env and must still arrive.
_PROVIDERS = ("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GEMINI_", "GOOGLE_", "AWS_")


def environment(host: Host, from_settings: tuple[str, ...] = ()) -> dict[str, str]:
    """Return a child's variables, adding the settings whose names start with `from_settings`."""
    variables = dict(os.environ)
    variables.update((k, v) for k, v in host.settings.items() if v and k.startswith(from_settings))
    secrets = [secret for secret in host.secrets if secret]
    own_keys = {
        v for k, v in host.settings.items() if v in secrets and k.upper().startswith(_AMP_KEYS)
    }
    withheld = [*own_keys, *(one for one in secrets if not isinstance(one, Exported))]

    def passes(name: str, value: str) -> bool:
        if name.upper().startswith(_AMP_KEYS):
            return False
        if name.upper() in ("PATH", "HOME") or redact(value, withheld) == value:
            return True
        for_provider = name.startswith(_PROVIDERS) or name.upper().endswith(("_API_KEY", "_PROXY"))
        return for_provider and not any(key in value for key in (*own_keys, KEY_PREFIX))

    return {name: value for name, value in variables.items() if passes(name, value)}
