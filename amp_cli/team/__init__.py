"""Teams: one owner's agents, with channels, groups, hand-offs, schedules and an archive.

`core.Team` is the way in and `runner.Runner` takes the turns. The rules (`rules`, `timing`) are
pure, and nothing outside `discord` knows where the team is shown.
"""
