"""Tasks, events and the fold between them. No I/O, standard library only."""
