"""The read-only HTTP routes and dashboard."""
