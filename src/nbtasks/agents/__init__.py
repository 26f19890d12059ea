"""Plan tools, MCP, and the Claude Code hook with its installer."""
