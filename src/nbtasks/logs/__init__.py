"""Agent logs: find, decode, attribute and cache."""
