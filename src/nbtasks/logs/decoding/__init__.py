"""From the bytes of one file to its rows. Pure, so any executor can run it."""
