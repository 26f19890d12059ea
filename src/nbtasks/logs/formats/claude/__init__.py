"""Claude Code's transcripts, streams and task files."""
