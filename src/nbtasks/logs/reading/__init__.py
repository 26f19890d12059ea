"""Run a read: find the files, decode and tabulate them on workers, and cache both results."""
