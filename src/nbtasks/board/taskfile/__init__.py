"""`memory/tasks.md`: read it as people write it, merge it, and write it back."""
