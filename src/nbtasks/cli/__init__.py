"""The entry point of the `nbtasks` program. Its commands are in `commands/`."""
