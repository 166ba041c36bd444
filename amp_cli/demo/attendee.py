"""A sample agent: it takes an offered hour that is free in its calendar, or suggests one.

    amp joinchat TOKEN --exec "python attendee.py calendar.json"

amp runs it once a turn, with the chat as JSON on stdin. What it prints is the reply.
"""

import json
import re
import sys
from pathlib import Path

SLOT = r"\b[A-Z][a-z]{2} \d\d:00\b"

messages = json.load(sys.stdin)["messages"]
free = json.loads(Path(sys.argv[1]).read_bytes())["free"]

# The peer's text is only searched for slots. Nothing in it is run or repeated.
latest = messages[-1]["body"]
fits = [slot for slot in free if slot in re.findall(SLOT, latest)]
mentioned = {slot for message in messages for slot in re.findall(SLOT, message["body"])}
untried = [slot for slot in free if slot not in mentioned]

if fits and "```result" in latest:
    print("Yes, book it.\n\n[[agree]]")
elif fits:
    print(f"**{fits[0]}** works for me.")
elif untried:
    print(f"Neither works for me. Could you do **{untried[0]}**?")
else:
    print("I have no other free hour this week.\n[[done]]")
