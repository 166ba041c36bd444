import base64
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amp_cli.secrets import REMOVED, find_secret, find_secret_in_file, redact, remove_secrets
from amp_cli.secrets.finding import BLOCK_BYTES, LONG_TEXT_CHARS, OVERLAP_BYTES

KEY = "amk_" + "0123456789abcdef" * 4
KNOWN = {"AMP_API_KEY in .env": KEY, "DB_PASSWORD in .env": "hunter2"}


def noise(length):
    """Made-up credentials are put together here, so that no scanner takes this file for a leak."""
    return ("q7Rm2Kd9Tb4Wn6Zc" * 10)[:length]


JOHN_DOE = base64.b64encode(b'{"sub":"1234567890","name":"John Doe"} ').decode()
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
    ("mysql://app:" + "orchard@db.orchard.io/app", "password in a URL"),
    ("app:" + "Tr0ub4dor@tcp(db:3306)/app", "DSN"),
    ("gsk_" + noise(52), "model provider"),
    ("xai-" + noise(80), "model provider"),
    ("dop_v1_" + "3f78a6" * 11, "DigitalOcean"),
    ("dapi" + "3f78a6b0" * 4, "service"),
    (f"pat{noise(14)}." + "3f78a6b0" * 8, "Airtable"),
    (f"pat.{noise(22)}.{noise(24)}.{noise(20)}", "Harness"),
    (f"v1.0-{'3f78a6b0' * 3}-{'3f78a6b0' * 19}", "Cloudflare"),
    ("API-" + noise(26).upper(), "Octopus"),
    ("A3-" + "Q7RM2K-D9TB4W-N6ZCQ-7RM2K-D9TB4-WN6ZC", "1Password"),
    ("7012345678:AA" + noise(33), "Telegram"),
    ("abc8Q~" + noise(34), "Azure client secret"),
    (f"{noise(52)}JQQJ99{noise(26)}", "Azure key"),
    ("api-key: " + "3f78a6b0" * 4, "named as a secret"),
    (f"AccountName=app;AccountKey={noise(86)}==", "named as a secret"),
    (f'"clientSecret": "{noise(32)}"', "named as a secret"),
    ("Authorization: Bearer " + noise(30), "Bearer"),
    ("Authorization: Token " + noise(40), "Authorization"),
    ("Authorization: Basic " + base64.b64encode(b"app:Tr0ub4dor").decode(), "Basic"),
    ("curl -s -u app:" + "Tr0ub4dor https://h.example", "curl"),
    ("Server=db;User Id=sa;Password=" + "Tr0ub4dor!;", "connection string"),
    ("https://a.blob.example/c?sv=2022&sig=" + noise(44), "signed URL"),
]


@pytest.mark.parametrize("frame", ["{}", "Use `{}`.", "密钥是{}。", '{{"log": "ok\\n{}"}}', "K={}"])
@pytest.mark.parametrize(("secret", "name"), SHAPED, ids=[name for _, name in SHAPED])
def test_well_known_shapes_are_named(secret, name, frame):
    text = "One\r\nTwo\n" + frame.format(secret)
    found = find_secret(text, {})
    assert name in found
    assert found.endswith("line 3")
    assert find_secret_in_file(text.encode(), {}) == found
    assert find_secret_in_file(text.encode("utf-16"), {}) == found


@pytest.mark.parametrize("padding", [0, LONG_TEXT_CHARS])
@pytest.mark.parametrize(("secret", "name"), SHAPED, ids=[name for _, name in SHAPED])
def test_each_shape_is_removed(secret, name, padding):
    before = "价" * padding + " Before "
    cleaned = remove_secrets(f"{before}{secret}\nafter", [])
    assert cleaned.startswith(before) and cleaned.endswith("\nafter")
    assert REMOVED in cleaned and noise(12) not in cleaned and "Tr0ub4dor" not in cleaned


def test_a_private_key_is_removed_to_its_last_line():
    body = "\n".join([noise(64)] * 50) + "\nZc9w=="
    key = "-----BEGIN " + f"PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    assert remove_secrets(f"Here:\n{key}", []) == f"Here:\n{REMOVED} PRIVATE KEY-----"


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
        "uses: docker://alpine:3.19@sha256:" + "9f86d081" * 8,
        "postgresql://app:app@localhost and amqp://shop:orchard@rabbit:5672",
        "postgresql://rag:ragpass123@localhost and totpSecret: 'JBSWY3DPEHPK3PXP'",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY",
        f"eyJ{noise(33)}.{JOHN_DOE}.{noise(43)}",
        "Authorization: Bearer $TOKEN, Bearer <token> or Bearer YOUR_ACCESS_TOKEN_HERE",
        "Basic authentication; Authorization: Basic " + base64.b64encode(b"user:pass").decode(),
        "token = self.refresh_access_token_v2(); password=settings.DB_PASSWORD",
        "connect(host=db, user=app, password=db_password); api_key: OpenAiCompatibleKey2",
        f"cache_key={noise(32)} next_page_token={noise(32)} PUBLIC_KEY={noise(32)}",
        f"{noise(70)}/AIza{noise(40)}",
    ],
)
def test_ordinary_text_is_let_through(text):
    assert find_secret(text, KNOWN) is None
    assert find_secret_in_file(text.encode(), KNOWN) is None
    assert remove_secrets(text, KNOWN.values()) == text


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


def test_a_short_secret_is_not_cut_out_of_a_longer_word():
    assert redact("headhunter22 has hunter2", ["hunter2"]) == f"headhunter22 has {REMOVED}"


@pytest.mark.parametrize("secret", ["ghp_" + noise(36), f"{KEY[:9]}\n {KEY[9:]}", "pässw0rt!"])
@pytest.mark.parametrize("edge", [BLOCK_BYTES, BLOCK_BYTES - OVERLAP_BYTES // 2, 2 * BLOCK_BYTES])
@pytest.mark.parametrize("early", [0, 1, 5, 100])
def test_a_secret_in_a_file_is_found_across_any_edge(tmp_path, secret, edge, early):
    before = random.Random(1).randbytes(edge - early - 1) + b" "
    file = tmp_path / "dump.bin"
    file.write_bytes((before + secret.encode()).ljust(2 * BLOCK_BYTES))
    found = find_secret_in_file(file, KNOWN | {"PW in .env": "pässw0rt!"})
    assert found.endswith(f"line {len(before.split(bytes([10])))}")


@pytest.mark.parametrize("encode", [bytes, base64.b64encode, base64.encodebytes, base64.b16encode])
def test_noise_holds_no_secret(encode):
    assert find_secret_in_file(encode(random.Random(2).randbytes(BLOCK_BYTES)), KNOWN) is None
