"""An --exec agent for tests: `agent.py LAST_TURN`. It logs each call."""

import json
import sys
from pathlib import Path

turn = json.load(sys.stdin)
seq = len(turn["messages"]) + 1
with Path("calls").open("a") as calls:
    calls.write(f"{seq}\n")
print(f"{turn['role']} says {seq} 好" + ("\n[[done]]" if seq >= int(sys.argv[1]) else ""))
