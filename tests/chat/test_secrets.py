import pytest
from hypothesis import given
from hypothesis import strategies as st

from amp_cli.secrets import find_secret

KEY = "amk_" + "0123456789abcdef" * 4
KNOWN = {"AMP_API_KEY in .env": KEY, "DB_PASSWORD in .env": "hunter2"}


def noise(length):
    """Made-up credentials are put together here, so that no scanner takes this file for a leak."""
    return ("q7Rm2Kd9Tb4Wn6Zc" * 10)[:length]


SHAPED = [
    ("amk_" + "fe" * 32, "broker API key"),
    ("AKIA" + noise(16).upper(), "AWS access key id"),
    ("ASIA" + noise(16).upper(), "AWS access key id"),
    ("aws_secret_access_key = " + noise(40), "AWS secret"),
    ("ghp_" + noise(36), "GitHub"),
    (f"github_pat_{noise(22)}_{noise(59)}", "GitHub"),
    ("glpat-" + noise(20), "GitLab"),
    ("sk-ant-api03-" + noise(90), "Anthropic"),
    ("sk-" + noise(48), "OpenAI"),
    (f"sk-proj-{noise(30)}_{noise(40)}", "OpenAI"),
    ("xoxb-" + f"1234567890-1234567890-{noise(24)}", "Slack token"),
    ("https://hooks.slack.com/services/" + f"T01234567/B01234567/{noise(24)}", "Slack webhook"),
    ("AIza" + noise(35), "Google API key"),
    ("GOCSPX-" + noise(28), "Google OAuth"),
    ("sk_live_" + noise(24), "Stripe"),
    ("hf_" + noise(34), "Hugging Face"),
    ("npm_" + noise(36), "npm"),
    ("pypi-AgE" + noise(80), "PyPI"),
    (f"SG.{noise(22)}.{noise(43)}", "SendGrid"),
    ("-----BEGIN OPENSSH " + f"PRIVATE KEY-----\n{noise(70)}", "private key"),
    ("-----BEGIN " + f"PRIVATE KEY-----\\n{noise(64)}", "private key"),
    ("-----BEGIN RSA " + "PRIVATE KEY-----\r\nProc-Type: 4,ENCRYPTED", "private key"),
    (f"eyJ{noise(17)}.eyJ{noise(40)}.{noise(43)}", "JSON Web Token"),
    (f"MT{noise(24)}.{noise(6)}.{noise(38)}", "Discord bot token"),
    (f"https://discord.com/api/webhooks/{'12' * 9}/{noise(68)}", "Discord webhook"),
    ("postgresql://app:" + "Tr0ub4dor@db.example/app", "password in a URL"),
    ("redis://:" + "Tr0ub4dor@[::1]:6379", "password in a URL"),
]


@pytest.mark.parametrize("frame", ["{}", "Use `{}`.", "密钥是{}。", '{{"log": "ok\\n{}"}}', "K={}"])
@pytest.mark.parametrize(("secret", "name"), SHAPED, ids=[name for _, name in SHAPED])
def test_well_known_shapes_are_named(secret, name, frame):
    assert name in find_secret(frame.format(secret), {})


@pytest.mark.parametrize(
    "text",
    [
        "Put AMP_API_KEY=amk_... in .env, or amk_<64 hex>.",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, sha256 " + "9f86d081" * 8,
        "id 11111111-2222-4333-8444-555555555555",
        f"integrity sha512-{noise(86)}==",
        "a task-scheduling-and-retry-policy-for-everything, disk-" + noise(40),
        "pip install sk-learn; sk-fading-circle-spinner-with-a-long-class-name",
        "OPENAI_API_KEY=sk-" + "x" * 48,
        "sk-ant-your-key-goes-right-here-please",
        "pk_live_" + noise(24),
        "hf_hub_download(repo_id); npm_config_cache; ASIAPACIFICREGIONALOFFICE",
        "It starts with -----BEGIN PRIVATE KEY----- and goes on in base64.",
        "-----BEGIN PUBLIC KEY-----\n" + noise(64),
        "NotificationServiceFactory.create.withExponentialBackoffRetryPolicy()",
        "postgres://user:password@localhost/db and postgres://postgres:postgres@db/test",
        "mysql://app:${DB_PASSWORD}@db, https://u:<password>@h, amqp://u:****@h, s3://u:$PW@h",
        'f"postgres://{user}:{password}@{host}"',
        "ssh://git@host.example:22/repo and http://localhost:8080/@scope/pkg",
        "https://host.example:8443?mail=maria@host.example",
        '["http://localhost:3000","maria@host.example"]',
        "headhunter22 applied",
    ],
)
def test_ordinary_text_is_let_through(text):
    assert find_secret(text, KNOWN) is None


@pytest.mark.parametrize("text", [KEY, KEY[4:], f"{KEY[:30]}\n  {KEY[30:]}", " ".join(KEY)])
def test_our_key_is_found_without_its_prefix_or_when_wrapped(text):
    assert find_secret(text, KNOWN).startswith("AMP_API_KEY in .env, on its line")


def test_a_short_secret_counts_as_a_whole_word():
    assert find_secret("It is 'hunter2'.", KNOWN) == "DB_PASSWORD in .env, on its line 1"


def test_an_empty_value_matches_nothing():
    assert find_secret("Hello", {"EMPTY in .env": "", "BLANK in .env": " "}) is None


@given(st.text(), st.text())
def test_our_key_is_found_among_any_text(before, after):
    assert find_secret(before + KEY + after, KNOWN).startswith("AMP_API_KEY in .env, on its line")
