"""The secret check, which every message and every attached file passes on its way out."""

import base64
import hashlib
import random
import sysconfig
from functools import partial
from pathlib import Path

from amp_cli.secrets import find_secret, find_secret_in_file, remove_secrets
from benchmarks.harness import Options, Report, median_ms

KNOWN = {"the key": "amk_" + "5f" * 32, "a password": "Tr0ub4dor"}


def run(report: Report, options: Options) -> None:
    report.section("The secret check")
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = remove_secrets("".join(one.read_text("utf-8") for one in library), [])
    noise = random.Random(1).randbytes(4_000_000)
    log = b"".join(
        b"GET /v1/items?id=%d&page_token=%s 200 %s\n"
        % (at, base64.b32encode(noise[at * 20 : at * 20 + 20]), b"from a client " * 4)
        for at in range(10_000)
    )
    report.row("An 8 KB message", median_ms(lambda: find_secret(source[:8000], KNOWN), 20), "ms")
    megabytes = 10 if options.quick else 100
    file = options.scratch / "file"
    for what, data, size in [
        ("source code", source.encode(), megabytes),
        ("binary", noise, megabytes),
        ("log with a token to judge on every line", log, megabytes // 10),
    ]:
        file.write_bytes((data * (size * 10**6 // len(data) + 1))[: size * 10**6])
        assert find_secret_in_file(file, KNOWN) is None  # or it would stop early
        took = median_ms(partial(find_secret_in_file, file, KNOWN), 3)
        report.row(f"{size} MB of {what}", took, "ms")
    file.write_bytes(noise * (megabytes // 4))
    report.row(f"SHA-256 of {megabytes // 4 * 4} MB", median_ms(partial(_hash, file), 3), "ms")


def _hash(path: Path) -> None:
    with path.open("rb") as file:
        hashlib.file_digest(file, "sha256")
