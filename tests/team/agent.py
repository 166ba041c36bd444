"""A stand-in --exec agent. It runs the lines of the last message that are addressed to it.

NAME: say TEXT          add TEXT to the reply
NAME: ask OTHER         send OTHER the whole message
NAME: call CONTACT      ask a contact "Which port?"
NAME: amp ARGUMENTS     run amp, and add its exit status and output to the reply
NAME: bare ARGUMENTS    the same, without the turn's variables
NAME: hold              create NAME.held, then wait until NAME.go exists
NAME: fail
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path


def amp(*arguments, env=None):
    command = [sys.executable, "-m", "amp_cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    return f"{done.returncode} {done.stdout or done.stderr}".strip()


turn = json.load(sys.stdin)
me, last = turn["me"], turn["messages"][-1]
reply = []
for line in last["body"].splitlines():
    name, _, order = line.partition(": ")
    verb, _, rest = order.partition(" ")
    if name != me:
        continue
    if verb == "say":
        reply.append(rest)
    elif verb == "ask":
        amp("team", "tool", "message_agent", json.dumps({"to": rest, "text": last["body"]}))
        reply.append(f"Asked {rest}.")
    elif verb == "call":
        amp("team", "tool", "ask_contact", json.dumps({"to": rest, "text": "Which port?"}))
        reply.append(f"Called {rest}.")
    elif verb == "amp":
        reply.append(amp(*shlex.split(rest)))
    elif verb == "bare":
        kept = {k: v for k, v in os.environ.items() if not k.startswith("AMP_TEAM")}
        reply.append(amp(*shlex.split(rest), env=kept))
    elif verb == "hold":
        Path(f"{me}.pid").write_text(str(os.getpid()))
        Path(f"{me}.pid").replace(f"{me}.held")
        deadline = time.monotonic() + 30
        while not Path(f"{me}.go").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
    elif verb == "fail":
        sys.exit("out of credit")
files = [str(Path(file["path"]).read_bytes())[2:-1] for file in last["attachments"]]
print("\n".join(reply or [f"{me} heard {last['from']} say {last['body']}", *files]))
