"""Mirror Claude Code sessions onto a board, and set the client up to report them."""
