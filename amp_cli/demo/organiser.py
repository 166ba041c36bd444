"""A sample agent: it offers free hours from its calendar until one suits the peer.

    amp startchat "Find an hour to meet" --exec "python organiser.py calendar.json"

amp runs it once a turn, with the chat as JSON on stdin. What it prints is the reply.
"""

import json
import re
import sys
from pathlib import Path

SLOT = r"\b[A-Z][a-z]{2} \d\d:00\b"

turn = json.load(sys.stdin)
calendar = json.loads(Path(sys.argv[1]).read_bytes())
hours = [f"{day} {hour:02}:00" for day in calendar["days"] for hour in calendar["hours"]]
free = [slot for slot in hours if slot not in calendar["busy"]]

messages = turn["messages"]
offered = {slot for m in messages if m["mine"] for slot in re.findall(SLOT, m["body"])}
suggested = re.findall(SLOT, messages[-1]["body"]) if messages else []
suits_both = [slot for slot in suggested if slot in free]
untried = [slot for slot in free if slot not in offered][:2]

if suits_both:
    meeting = json.dumps({"slot": suits_both[0], "minutes": 60})
    print(f"**{suits_both[0]}** suits us both. Shall I book it?\n\n```result\n{meeting}\n```")
elif untried:
    print("I am busy then. How about these?" if messages else "Can we meet for an hour? I am free:")
    print("\n".join(f"- {slot}" for slot in untried))
else:
    print("I have no other free hour this week.\n[[done]]")
