"""What a secret looks like in text: by its issuer's prefix, by its form, or by what precedes it.

Patterns keep to what both `re` and RE2 accept, so they have no look-around. Each repeat that can
fail is bounded, which keeps a search linear. The first group, if there is one, is the secret.
"""

import base64
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from amp_cli.secrets.values import (
    UUID_SHAPE,
    is_ordinary_word,
    is_placeholder,
    is_published,
    is_random,
    is_stock,
    names_secret,
)

_ESCAPE = r"\\[nrt]|%\w\w"


class Span(NamedTuple):
    """Where a secret stands, and words for it that do not give it away."""

    start: int
    end: int
    what: str


def _is_issued(found: re.Match[str]) -> bool:
    """A key begins a word, also after an escape in a JSON string, and is not part of base64."""
    before = found.string[max(found.start() - 60, 0) : found.start()]
    if found[0][:5].isalnum() and re.fullmatch(r"[0-9A-Za-z+/]{58,}\r?\n?", before):
        return False
    in_word = re.search(r"\w\Z", before, re.ASCII) and not re.search(rf"(?:{_ESCAPE})\Z", before)
    return not in_word and _is_not_words(found)


def _is_not_words(found: re.Match[str]) -> bool:
    pieces = re.split(r"[-_.]", found[0][:500])
    wordy = all(re.fullmatch(r"(?:[A-Z]{0,15}|[A-Z]?[a-z]{0,15})\d{0,4}", one) for one in pieces)
    return not wordy and _is_filled_in(found)


def _is_filled_in(found: re.Match[str]) -> bool:
    return not is_placeholder(found[found.lastindex or 0])


class Shape(NamedTuple):
    """One kind of secret. Its pattern is tried only on text that holds a lowercase mark."""

    what: str
    marks: tuple[str, ...]
    pattern: str
    confirm: Callable[[re.Match[str]], bool] = _is_issued
    # In a file, one automaton looks for every cue at once. Long counts would make it explode, so
    # a cue is a short pattern that any match holds, at most `lead` characters from its start.
    cue: str = ""
    lead: int = 0
    needs: str = ""  # a part of the pattern that `re` rules out much sooner than the whole

    def match_at_cue(self, text: str, start: int) -> re.Match[str] | None:
        """Return the match that a cue at `start` belongs to, if there is one."""
        if escape := re.match(_ESCAPE, text[start : start + 3]):
            start += escape.end()
        match = re.compile(self.pattern, re.ASCII).match
        found = (match(text, at) for at in range(max(start - self.lead, 0), start + 1))
        return next((one for one in found if one and one.end() > start), None)

    def span(self, found: re.Match[str]) -> Span:
        """Return where the secret itself stands in a match."""
        return Span(*found.span(found.lastindex or 0), self.what)


def _prefixed(what: str, prefixes: str, body: str, *, anywhere: bool = False) -> Shape:
    """Describe keys that begin a word or, if no word ends in such a prefix, stand `anywhere`."""
    start = f"(?:{'|'.join(map(re.escape, prefixes.split()))})"
    cue = start + re.sub(r"\{\d\d+,?\}.*", "{8}", body)
    marks = tuple(prefixes.lower().split())
    if anywhere:
        return Shape(what, marks, start + body, _is_not_words, cue)
    return Shape(what, marks, start + body, _is_issued, rf"(?:\b|{_ESCAPE}){cue}")


def _is_signed_token(found: re.Match[str]) -> bool:
    claims = _decoded(found[0].split(".")[1])
    samples = (b'"John Doe"', b'"supabase-demo"', b'"iss":"joe"')  # jwt.io, Supabase, RFC 7519
    return _is_issued(found) and not any(sample in claims for sample in samples)


def _is_real_password(password: str, user: str = "") -> bool:
    stand_in = re.match(r"[$#]?\{|<|.*[-_]pass(?:word)?$", password, re.IGNORECASE)
    return not (
        stand_in
        or len(password) < 4
        or password == user
        or is_placeholder(password)
        or is_stock(password.rstrip("0123456789!"))
    )


def _is_url_password(found: re.Match[str]) -> bool:
    user, host = found[0][3:].partition(":")[0], found[0].rpartition("@")[2].lower()
    if host.startswith(("sha256", "sha512")) or re.match(r"\d+[?#,;)]", found[1]):
        return False  # an image's tag and digest; or a port, and an @ in whatever follows the URL
    is_nearby = "." not in host or re.match(r"127\.|0\.0\.0\.0|(?:.*\.)?example\b", host)
    password = unquote(found[1])
    is_plain = all(len(one) == 1 or is_ordinary_word(one) for one in re.split("[-_ ]", password))
    is_sample = re.fullmatch(r"[a-z]*pass(?:word)?\d*", password)
    return _is_real_password(password, user) and not (is_nearby and (is_plain or is_sample))


def _is_basic_login(found: re.Match[str]) -> bool:
    user, colon, password = _decoded(found[1]).decode("latin-1").partition(":")
    is_login = bool(colon) and (user + password).isascii() and (user + password).isprintable()
    return is_login and (_is_real_password(password, user) or is_random(user))


def _is_generated(found: re.Match[str]) -> bool:
    value = found[1]
    if is_published(value) or (value.startswith("eyJ") and value.count(".") != 1):
        return False  # a JSON Web Token is judged by its own shape
    is_key = is_random(value) or is_random(re.sub("[-_]", "", value), 24)
    return not is_placeholder(value) and (is_key or re.fullmatch(UUID_SHAPE, value) is not None)


def _name_at(found: re.Match[str]) -> str:
    """Return the whole name, of which the pattern took only the end."""
    before = found.string[max(found.start() - 40, 0) : found.start()]
    return re.split(r"[^\w-]|\\[nrt]", before)[-1] + re.split(r"[^\w-]", found[0])[0]


def _is_assigned_secret(found: re.Match[str]) -> bool:
    name = _name_at(found)
    is_call = found.string.startswith("(", found.end())
    return names_secret(name) and not is_call and _is_generated(found)


def _is_chosen_password(found: re.Match[str]) -> bool:
    """People choose passwords, so these need not look random; but code must not pass for one."""
    value = found[1]
    is_code = re.fullmatch(r"[A-Za-z_.]+\d?", value) or re.search(r"[(\[{]|^[$%/~]", value)
    return not is_code and _is_real_password(value)


def _decoded(text: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return b""


_PLAIN, _SAFE, _BASE64 = "[0-9A-Za-z]", r"[\w-]", "[0-9A-Za-z+/]"
_HEX = "[0-9A-Fa-f]"
_ASSIGNED = r"""(?:=>|:=|=|:) {0,8}\\?["']?([\w+/][\w.~+/-]{15,}=*)"""
_PEM_GAP = r"""(?:[\s>"'+,#*-]|\\[nr])"""  # a key may be quoted, in JSON, in a comment or a diff

SHAPES = (
    Shape("a broker API key", ("amk_",), rf"amk_{_PLAIN}{{32,}}", _is_filled_in, "amk_"),
    Shape("a contact's link", ("amc_",), r"amc_[0-9a-f]{40}", _is_filled_in, "amc_"),
    _prefixed("an AWS access key id", "AKIA ASIA ABIA ACCA", r"[0-9A-Z]{16}\b"),
    _prefixed("an AWS Bedrock key", "ABSK bedrock-api-key-", f"{_BASE64}{{100,}}"),
    _prefixed("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", f"{_PLAIN}{{30,}}", anywhere=True),
    _prefixed("a GitHub token", "github_pat_", r"\w{40,}", anywhere=True),
    _prefixed(
        "a GitLab token",
        "glpat- gldt- glrt- glptt- glcbt- glft- glimt- gloas- glsoat- glagent- glffct- GR1348941",
        f"{_SAFE}{{20,}}",
        anywhere=True,
    ),
    _prefixed("an Anthropic API key", "sk-ant-", f"{_SAFE}{{20,}}", anywhere=True),
    _prefixed("an OpenAI-style API key", "sk-", f"{_PLAIN}{{32,}}"),
    _prefixed(
        "an OpenAI-style API key",
        "sk-proj- sk-svcacct- sk-admin- sk-None- sk-or- sk-lf-",
        f"{_SAFE}{{20,}}",
    ),
    _prefixed("a model provider's key", "gsk_ xai- pplx- csk- r8_ jina_", f"{_PLAIN}{{32,}}"),
    _prefixed("a model provider's key", "nvapi- tvly- pcsk_ lsv2_ tgp_v1_", f"{_SAFE}{{30,}}"),
    _prefixed("a Hugging Face token", "hf_ api_org_", f"{_PLAIN}{{34,}}"),
    _prefixed("a Slack token", "xoxa- xoxb- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", r"\d[\w-]{16,}"),
    _prefixed("a Google API key", "AIza", f"{_SAFE}{{35}}"),
    _prefixed("a Google OAuth secret", "GOCSPX- ya29.", r"[\w.-]{28,}"),
    _prefixed(
        "a Stripe secret key",
        "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_ whsec_",
        f"{_PLAIN}{{20,}}",
    ),
    _prefixed("an npm token", "npm_", f"{_PLAIN}{{36,}}"),
    _prefixed("a PyPI token", "pypi-AgE", f"{_SAFE}{{50,}}", anywhere=True),
    _prefixed("a package registry's token", "rubygems_ CLOJARS_ AKCp cmVmd", f"{_PLAIN}{{48,}}"),
    _prefixed("a Docker token", "dckr_pat_ dckr_oat_", f"{_SAFE}{{24,}}"),
    _prefixed("a SendGrid API key", "SG.", rf"{_SAFE}{{22}}\.{_SAFE}{{43}}"),
    _prefixed("a Shopify token", "shpat_ shpca_ shppa_ shpss_", f"{_HEX}{{32}}"),
    _prefixed("a DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", f"{_HEX}{{64}}"),
    _prefixed("a Vault token", "hvs. hvb. hvr.", f"{_SAFE}{{24,}}"),
    _prefixed("a Facebook token", "EAA", f"{_PLAIN}{{140,}}"),
    _prefixed("an age key", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}"),
    _prefixed(
        "a service's key", "dapi SK pul- sbp_ sntryu_ xkeysib- PMAK-", f"{_HEX}{{24,}}[\\w-]*"
    ),
    _prefixed(
        "a service's key",
        "lin_api_ ntn_ pnu_ rdme_ dp.pt. dp.st. glsa_ glc_ sntrys_ ops_eyJ eyJrIjoi EZAK EZTK p8e- "
        "ico- fm1a_ fm1r_ fm2_ shippo_live_ shippo_test_ nfp_ phx_",
        f"{_BASE64}{{32,}}",
    ),
    _prefixed(
        "a service's key",
        "pscale_tkn_ pscale_pw_ pscale_oauth_ HRKU- ATATT3 sq0atp- sq0csp- fo1_ fio-u- sgp_ sgamp_ "
        "duffel_live_ duffel_test_ sha256~ tskey- sb_secret_ figd_ dt0c01. FLWSECK tk-us- NRAK-",
        r"[\w.=-]{22,}",
    ),
    _prefixed("a service's key", "sm_aat_ sm_pat_ sm_sat_", f"{_PLAIN}{{16,}}"),
    _prefixed("an Airtable token", "pat", rf"{_PLAIN}{{14}}\.{_HEX}{{64}}"),
    _prefixed("a Harness token", "pat. sat.", rf"{_SAFE}{{22}}\.{_PLAIN}{{24}}\.{_PLAIN}{{20}}"),
    _prefixed("a Cloudflare key", "v1.0-", f"{_HEX}{{24}}-{_HEX}{{146}}"),
    _prefixed("an Octopus key", "API-", r"[0-9A-Z]{26,}"),
    _prefixed("a 1Password secret key", "A3-", r"[0-9A-Z]{6}-[0-9A-Z-]{29,30}"),
    _prefixed("an Alibaba access key id", "LTAI", rf"{_PLAIN}{{20}}\b"),
    Shape(
        "an Azure client secret",
        ("q~",),
        r"[\w~.]{3}\dQ~[\w~.-]{31,34}",
        cue=r"\dQ~[\w~.-]{4}",
        lead=3,
    ),
    Shape(
        "an Azure key",
        ("jqqj99",),
        rf"{_PLAIN}{{52}}JQQJ99{_PLAIN}{{26}}",
        cue="JQQJ99",
        lead=52,
    ),
    Shape("a Terraform token", (".atlasv1.",), rf"\.atlasv1\.{_SAFE}{{60,}}", _is_filled_in),
    Shape("a Telegram bot token", (":aa",), rf"\d{{6}}:AA{_SAFE}{{32,}}", _is_filled_in),
    Shape(
        "a Discord bot token",
        (".",),
        r"[MNO][TjzD][\w-]{22,26}\.[\w-]{6}\.[\w-]{27,}",
        cue=r"\.[\w-]{6}\.[\w-]{27}",
        lead=28,
    ),
    Shape(
        "a Slack webhook",
        ("hooks.slack.com",),
        r"hooks\.slack\.com/[a-z]{8,9}/T\w{6,20}/[\w/]{28,}",
        _is_filled_in,
    ),
    Shape(
        "a Discord webhook",
        ("/api/webhooks/",),
        r"/api/webhooks/\d{17,20}/[\w-]{60,}",
        _is_filled_in,
    ),
    Shape("a Teams webhook", ("/incomingwebhook/",), r"/IncomingWebhook/\w{32}", _is_filled_in),
    Shape(
        "a private key",  # the first line alone is just talk about keys
        ("private key",),
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        rf"(?:{_PEM_GAP}{{0,40}}(?:{_BASE64}{{16,}}|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*))+"
        rf"(?:{_PEM_GAP}{{0,40}}[0-9A-Za-z+/=]{{1,16}}{_PEM_GAP}{{1,40}}END)?",
        _is_filled_in,
        "-----BEGIN ",
    ),
    Shape(
        "a JSON Web Token",
        (".eyj",),
        r"eyJ[\w-]{8,500}\.eyJ[\w-]{8,}\.[\w-]{16,}",
        _is_signed_token,
        r"\.eyJ",
        503,
    ),
    Shape(
        "a password in a URL",
        ("://",),
        r"""://[^\s/:@"'\[]{0,100}:([^\s/@"'`]{1,200})@[\w\[][\w.-]*""",
        _is_url_password,
        r"""://[^\s/:@"'\[]*:[^\s/@"'`]+@""",
    ),
    Shape(
        "a password in a DSN",
        ("@tcp(", "@unix("),
        r":([^\s:]{4,100})@(?:tcp|unix)\(",
        lambda found: _is_real_password(found[1]) and not is_ordinary_word(found[1]),
        r"@(?:tcp|unix)\(",
        101,
    ),
    Shape(
        "an AWS secret access key",
        ("secret_access_key", "secretaccesskey"),
        rf"""(?i:secret_?access_?key)["' ]{{0,3}}[=:]["' ]{{0,3}}({_BASE64}{{40,}})""",
        _is_filled_in,
        "(?i:secret_?access_?key)",
    ),
    Shape("a Bearer token", ("bearer ",), r"(?i:bearer) +([\w.~+/=-]{16,})", _is_generated),
    Shape(
        "an Authorization header",
        ("authorization",),
        r"""(?i:authorization["']?[:=] ?["']?(?:token|bot|api-?key|key|ssws)) ([\w.~+/=-]{16,})""",
        _is_generated,
    ),
    Shape("a Basic login", ("basic ",), rf"(?i:basic) ({_BASE64}{{11,}}=*)", _is_basic_login),
    Shape(
        "a password for curl",
        ("curl ",),
        r"""curl (?:[^\n]{0,300} )?(?:-u|--user) ["']?[\w.@-]{1,60}:([^\s"']{6,})""",
        _is_chosen_password,
        r" (?:-u|--user) \S+:",
        305,
    ),
    Shape(
        "a password in a connection string",
        ("password=", "pwd="),
        r"""(?:; ?|[?&]|(?:user|dbname)=\w+ )(?i:password|pwd)=([^\s;&"'`]{6,})""",
        _is_chosen_password,
    ),
    Shape(
        "a signed URL",
        ("sig=", "signature="),
        r"[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=([\w%+/]{40,})",
        _is_filled_in,
    ),
    Shape(
        "a random value that is named as a secret",
        ("key", "token", "secret", "pass", "pwd"),
        # Most keys in code open a map, so a lowercase one must say what kind it is.
        r"(?:[_A-Z]KEY|(?i:(?:api|app|access|account|secret|private|master|auth|subscription|"
        r"signing|encryption|licen[cs]e)[-_]?key|token|secret|secret_?id|key_base|key-data|"
        r"password|passwd|pass|pwd))"
        rf"""\\?["']? ?{_ASSIGNED}""",
        _is_assigned_secret,
        needs=_ASSIGNED,
    ),
)


def shaped_secrets(text: str) -> Iterator[Span]:
    """Yield each secret that `text` shows by its shape, the most telling shapes first."""
    low = text.lower()
    for shape in SHAPES:
        if any(map(low.__contains__, shape.marks)) and re.search(shape.needs, text, re.ASCII):
            matches = re.finditer(shape.pattern, text, re.ASCII)
            yield from map(shape.span, filter(shape.confirm, matches))
