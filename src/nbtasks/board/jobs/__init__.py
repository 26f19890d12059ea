"""Background jobs: `control` starts and stops them, a `supervisor` runs each, `watch` follows.

`delegation` runs Claude Code as one, and `changes` shows and merges its work, from `snapshots`.
"""
