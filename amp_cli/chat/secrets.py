"""Noticing a secret in text that is about to leave.

This stops accidents, and an agent that was talked into pasting a key. It cannot stop one that
encodes the key first. A pattern is compiled only when the text holds one of its fixed markers, and
none can backtrack over more than its own match, so the check is quick and linear.
"""

import re
from collections.abc import Mapping

from amp_cli.workdir.envfile import url_passwords
from amp_cli.workdir.source import KEY_PREFIX, KEY_SHAPE

# A shorter secret counts only as a whole word, as it could be part of an innocent one.
DISTINCTIVE_CHARS = 16

_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"  # the start of a word, also inside a JSON string

# What it is, the markers that must be present, and its shape.
_SHAPES = (
    ("a broker API key", (KEY_PREFIX,), KEY_SHAPE),
    ("an AWS access key id", ("AKIA", "ASIA"), _START + r"A[KS]IA[0-9A-Z]{16}(?![0-9A-Za-z])"),
    (
        "an AWS secret access key",
        ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey"),
        r"(?i)secret_?access_?key[\"' ]{0,3}[=:][\"' ]{0,3}[0-9a-z/+]{40}(?![\w/+])",
    ),
    ("a GitHub token", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"gh[pousr]_[0-9A-Za-z]{36,}"),
    ("a GitHub token", ("github_pat_",), r"github_pat_[0-9A-Za-z]{22}_\w{20,}"),
    ("a GitLab token", ("glpat-",), r"glpat-[\w-]{20,}"),
    ("an Anthropic API key", ("sk-ant-",), _START + r"sk-ant-[\w-]{20,}"),
    (
        "an OpenAI-style API key",
        ("sk-",),
        _START + r"sk-(?:(?:proj|svcacct|admin|or-v1)-[\w-]{20,}|[0-9A-Za-z]{32,})",
    ),
    ("a Slack token", ("xox", "xapp-"), r"(?:xox[abeprs]|xapp)-\d{1,20}-[0-9A-Za-z-]{10,}"),
    (
        "a Slack webhook",
        ("hooks.slack.com",),
        r"hooks\.slack\.com/services/T\w{6,20}/B\w{6,20}/\w{20,}",
    ),
    ("a Google API key", ("AIza",), _START + r"AIza[\w-]{35}"),
    ("a Google OAuth secret", ("GOCSPX-", "ya29."), r"GOCSPX-[\w-]{28}|ya29\.[\w.-]{40,}"),
    (
        "a Stripe secret key",
        ("k_live_", "k_test_", "whsec_"),
        _START + r"(?:[sr]k_(?:live|test)|whsec)_[0-9A-Za-z]{20,}",
    ),
    ("a Hugging Face token", ("hf_",), _START + r"hf_[0-9A-Za-z]{34,}"),
    ("an npm token", ("npm_",), _START + r"npm_[0-9A-Za-z]{36,}"),
    ("a PyPI token", ("pypi-AgE",), r"pypi-AgE[\w-]{50,}"),
    ("a SendGrid API key", ("SG.",), r"SG\.[\w-]{22}\.[\w-]{43}"),
    (
        "a private key",  # the first line alone is just talk about keys
        ("PRIVATE KEY",),
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[\s>\"'+,]|\\[nr]){0,40}[0-9A-Za-z+/]{16}|\s{1,4}(?:Proc-Type|Version|Comment):)",
    ),
    ("a JSON Web Token", (".eyJ",), _START + r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}"),
    (
        "a Discord webhook",
        ("/api/webhooks/",),
        r"discord(?:app)?\.com/api/webhooks/\d{17,20}/[\w-]{60,}",
    ),
    (
        "a Discord bot token",
        (".",),
        r"[MNO](?:(?<![\w-].)|(?<=\\[nrt].))[TjzD][\w-]{22,26}\.[\w-]{6}\.[\w-]{27,}",
    ),
)
_FILLER = ("xxxxxxxx", "your-", "your_")


def find_secret(text: str, known: Mapping[str, str]) -> str | None:
    """Describe the first secret in `text`, without giving it away. `known` maps labels to ours."""
    squeezed = "".join(text.split())  # a wrapped key is still the key
    for label, value in known.items():
        if _holds(text, squeezed, value):
            return label
    for what, markers, shape in _SHAPES:
        if any(marker in text for marker in markers):
            for found in re.finditer(shape, text, re.ASCII):
                if not any(filler in found[0].lower() for filler in _FILLER):
                    return what
    return "a password in a URL" if any(url_passwords(text)) else None


def _holds(text: str, squeezed: str, value: str) -> bool:
    core = "".join(value.removeprefix(KEY_PREFIX).split())
    if len(core) >= DISTINCTIVE_CHARS:
        return core in squeezed
    if not core or value not in text:
        return False
    return re.search(rf"(?<![0-9A-Za-z]){re.escape(value)}(?![0-9A-Za-z])", text) is not None
