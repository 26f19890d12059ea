"""Find log files, skip those that a filter rules out, and decode each only once."""
