"""Claude Code: the hooks that mirror a session on the board and steer it, and delegated runs."""
