"""Where a board is kept: one set of queries over SQLite or PostgreSQL."""
