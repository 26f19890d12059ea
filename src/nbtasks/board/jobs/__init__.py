"""Background jobs: `control` starts and stops them, a `supervisor` runs each, `watch` follows.

`delegation` runs Claude Code as one, with `snapshots` of its changes and their `merge`.
"""
