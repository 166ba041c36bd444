"""The `--exec` program that the samples name. It shows what it was given."""

import json
import sys

turn = json.load(sys.stdin)
print(f"Heard {len(turn['messages'])}, notes {turn['notes']}, prompt {turn['prompt'][:20]}")
