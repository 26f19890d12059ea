"""The task verbs, defined once for the command line and %task."""
