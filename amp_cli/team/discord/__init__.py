"""The team in a Discord server. It holds no team rule: it mirrors the team's file.

`surface.serve` is the way in. `login` finds the server and the people, `channels` keeps the
server's layout in line, `inbox` and `outbox` carry messages, and `reading` answers channel_read.
Each works from saved state and what Discord shows now, so any of them can be cut short and rerun.
"""
