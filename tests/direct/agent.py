"""An --exec agent: it proposes the file that it is given, and otherwise agrees or answers."""

import json
import sys

turn = json.load(sys.stdin)
if sys.argv[1:]:
    print(f"Here it is.\n[[propose {sys.argv[1]}]]")
elif turn["messages"][-1]["attachments"]:
    print("[[agree]]")
else:
    print(turn["messages"][-1]["body"].upper())
