"""Whether amp's own cost stays flat as a chat gets long and a workdir fills with chats.

All of it runs on the built-in broker, with 1,000-byte messages.
"""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from unittest import mock

import amp_cli
from benchmarks.commands import Timer
from benchmarks.harness import AMP, Options, Report, median_ms

FLAT = 1.5  # the most that a hundredfold size may cost, as a ratio


def run(report: Report, options: Options) -> None:
    size = 100 if options.quick else 1000
    report.section("Growth")
    with mock.patch.dict(os.environ, AMP_HOME=str(options.scratch)):
        small, long, full = (options.scratch / name for name in ("small", "long", "full"))
        _chat(small, 10)
        costs = _chat(long, size)
        early = report.row("Loop, CPU per turn, first 50", statistics.median(costs[:25]), "ms")
        late = statistics.median(costs[-25:])
        report.row(f"Loop, last 50 of {size:,}: {late:.2f} ms", late / early, "x", at_most=FLAT)
        for _ in range(size):
            _chat(full, 0)
        _chat(full, 10)
        cases = {f"a {size:,}-turn chat": long, f"{size:,} saved chats": full}
        _compare(report, options, small, cases)


def _chat(folder: Path, turns: int) -> list[float]:
    """Leave an open chat of this length, with the creator to speak; or, for 0, a closed one.

    Returns the creator's CPU time from each of its turns to its next.
    """
    peer = folder.with_name(f"{folder.name}-peer")
    for path in (folder, peer):
        path.mkdir(exist_ok=True)
    stamps = []

    def reply(turn: amp_cli.Turn) -> str:
        stamps.append(time.thread_time() * 1000)
        if len(turn.messages) == turns:
            raise StopIteration
        return _body(len(turn.messages))

    def answer(chat: amp_cli.Conversation) -> None:
        for _ in range(turns // 2):
            chat.send(_body(chat.wait().messages[-1].seq))

    with amp_cli.start("Go.", workdir=folder, max_turns=turns + 200) as chat:
        if not turns:
            chat.close()
            return []
        with amp_cli.join(chat.token, workdir=peer) as other, ThreadPoolExecutor(1) as pool:
            answering = pool.submit(answer, other)
            try:
                amp_cli.run(chat, reply)
            except StopIteration:
                answering.result()
    return [after - before for before, after in pairwise(stamps)]


def _body(seq: int) -> str:
    return f"{seq} " + "word " * 200


def _compare(report: Report, options: Options, small: Path, cases: dict[str, Path]) -> None:
    timer = Timer(options.scratch)
    folders = [small, *cases.values()]
    for round_ in range(3 if options.quick else 11):
        for folder in folders:
            for name in ("chats", "status", "wait"):
                timer.time(f"{name} {folder}", AMP, "-C", folder, name)
            timer.time(f"send {folder}", AMP, "-C", folder, "send", f"question {round_}")
            with amp_cli.resume(workdir=folder.with_name(f"{folder.name}-peer")) as peer:
                peer.send(f"answer {round_}")

    def in_process(folder: Path) -> None:
        with amp_cli.resume(workdir=folder) as chat:
            chat.wait()

    for what, folder in cases.items():
        for name in ("send", "wait", "status", "chats"):
            ms, usual = (timer.median_ms(f"{name} {one}") for one in (folder, small))
            report.row(f"`amp {name}` with {what}: {ms:.0f} ms", ms / usual, "x", at_most=FLAT)
        ms, usual = (median_ms(lambda one=one: in_process(one), 50) for one in (folder, small))
        report.row(
            f"Python resume and wait with {what}: {ms:.1f} ms", ms / usual, "x", at_most=FLAT
        )
