"""The long run: `python -m tests.simulation [CHATS [FIRST_SEED]]`."""

import sys
from collections import Counter

from tests.simulation.trial import Trial

chats = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
total, failed = Counter(), 0
for seed in range(first, first + chats):
    try:
        trial = Trial(seed).run()
    except Exception as error:
        failed += 1
        print(f"seed {seed}: {error!r}", flush=True)
    else:
        total += trial.tally + Counter(messages=trial.length, stock_chats=trial.stock)
print(", ".join(f"{count:,} {what}" for what, count in sorted(total.items())))
print(f"{chats - failed} passed, {failed} failed")
sys.exit(bool(failed))
