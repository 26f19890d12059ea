"""Tasks, events and the fold between them, and the version. Standard library only."""

__version__ = "1.2.0"
