"""A user's own training loop: a function or a command, which follows the schedule of a `sortsweep.Run`.

`schema` has the keys, and `preset` what the core asks about them. `function` and `command` start the user's code, and
`follower` turns what it reports into windows.
"""
