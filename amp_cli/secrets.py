"""What counts as a secret, finding one in text that is about to leave, and hiding one.

This stops accidents, and an agent that was talked into pasting a key. It cannot stop one that
encodes the key first. A pattern is compiled only when the text holds one of its fixed markers, and
none can backtrack over more than its own match, so the check is quick and linear.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import parse_qsl, unquote

KEY_PREFIX = "amk_"
KEY_SHAPE = r"amk_[0-9A-Za-z]{32,}"
TOKEN_LENGTH = 22
TOKEN_SHAPE = rf"(?<![0-9A-Za-z])([0-9A-Za-z]{{{TOKEN_LENGTH}}})(?![0-9A-Za-z])"
REMOVED = "[secret removed]"

MIN_SECRET_CHARS = 6
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS")
_SHORT_SECRET_WORDS = {"PASS", "PWD", "PW", "PAT", "AUTH", "SALT", "COOKIE"}
_PUBLIC_WORDS = {"PUBLIC", "PUBLISHABLE", "SORT", "PARTITION", "PRIMARY", "CACHE", "PROJECT"}
_PLAIN_ENDINGS = {
    *("ID", "IDS", "NAME", "USER", "USERNAME", "EMAIL", "ADDRESS", "HOST", "PORT", "MODEL"),
    *("FILE", "PATH", "DIR", "SHA", "COMMIT", "VERSION", "REGION", "BUCKET", "HEADER", "TYPE"),
    *("TTL", "SECONDS", "MS", "EXPIRY", "TIMEOUT", "LIMIT", "LENGTH", "ALGORITHM", "PREFIX"),
}
# Values that protect nothing, and that honest text is full of.
_STOCK_VALUES = {
    *("password", "passwd", "pass", "pwd", "secret", "token", "changeme", "example", "dummy"),
    *("postgres", "mysql", "redis", "root", "admin", "guest", "user", "test", "default"),
    *("enabled", "disabled", "required", "optional", "ollama", "lm-studio", "not-needed"),
    *("redacted", "placeholder", "mypassword", "mysecretpassword", "development", "x-oauth-basic"),
    "tiger",  # of scott:tiger, in database manuals
}
# Digits and then punctuation are a port, and the @ belongs to whatever follows the URL.
_URL_PASSWORD = r"""://[^\s/:@"'\[]{0,200}:(?!\d+[?#,;)])([^\s/@"'`]{1,200})@[\w\[]"""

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


def redact(text: str, secrets: Sequence[str]) -> str:
    """Replace each secret in `text` with a notice."""
    # Longest first, or a secret that holds another would be left in part.
    for secret in sorted((s for s in secrets if s and s in text), key=len, reverse=True):
        text = text.replace(secret, REMOVED)
    return text


def hide_keys(text: str, notice: str = "<key>") -> str:
    """Blank out anything that begins like a broker's key."""
    return re.sub(KEY_PREFIX + "[0-9A-Za-z]{8,}", notice, text) if KEY_PREFIX in text else text


def hide_tokens(text: str) -> str:
    """Blank out anything shaped like a token or a key, for text that amp did not write."""
    return re.sub(TOKEN_SHAPE, "<token>", hide_keys(text))


def is_broker_key(key: str | None) -> bool:
    """Say whether this looks like a key that a broker issued."""
    return key is not None and key.startswith(KEY_PREFIX)


def secret_values(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield a label and the value of each secret. Ports, names, ids and plain URLs are not."""
    for name, value in variables.items():
        if "://" in value:
            for password in url_passwords(value):
                for spelling in dict.fromkeys((password, unquote(password))):
                    if len(spelling) >= MIN_SECRET_CHARS:
                        yield f"the password of {name}", spelling
            for parameter, given in parse_qsl(value.partition("?")[2]):
                if len(given) >= MIN_SECRET_CHARS and _is_secret(parameter, given):
                    yield f"the {parameter} of {name}", given
            if "WEBHOOK" in name.upper() and _is_random(value.rpartition("/")[2]):
                yield name, value.rpartition("/")[2]
        elif len(value) >= MIN_SECRET_CHARS and _is_secret(name, value):
            yield name, value


def url_passwords(text: str) -> Iterator[str]:
    """Yield the passwords inside URLs, other than placeholders."""
    if "://" in text and "@" in text:
        for found in re.finditer(_URL_PASSWORD, text):
            if not is_placeholder(found[1]):
                yield found[1]


def is_placeholder(value: str) -> bool:
    """Say whether a value only stands in for a secret."""
    value = value.lower()
    return (
        value in _STOCK_VALUES
        or value.startswith(("${", "{", "<", "[", "%s", "%(", "#{", "your", "change"))
        or (value.startswith("$") and value[1:].replace("_", "").isalpha())
        or value.endswith(("...", "…", "_password", "-password", "_here", "-here"))
        or not value.strip("x*.•")
    )


def _is_secret(name: str, value: str) -> bool:
    words = name.upper().rstrip("_0123456789").split("_")
    if is_broker_key(value) and "<" not in value:
        return not is_placeholder(value)
    if words[-1] in _PLAIN_ENDINGS or _PUBLIC_WORDS.intersection(words) or is_placeholder(value):
        return False
    if _is_path(value):
        return False
    if any(word.endswith(_SECRET_WORDS) or word in _SHORT_SECRET_WORDS for word in words):
        named_last = words[-1].endswith(_SECRET_WORDS) or words[-1] in _SHORT_SECRET_WORDS
        return named_last or not (value.isdigit() or value.isalpha())
    return _is_random(value)


def _is_path(value: str) -> bool:
    return (
        value.startswith(("./", "../", "~/", "/Users/"))
        or (value.startswith("/") and value.islower())  # base64 can begin with a slash too
        or value.endswith((".json", ".pem", ".key"))
    )


def _is_random(value: str) -> bool:
    """Say whether a value has a long unbroken run that mixes letters and digits."""
    return len(value) >= 20 and any(
        not run.isalpha() and not run.isdigit() for run in re.findall("[0-9A-Za-z]{20,}", value)
    )
