"""Background jobs: start, watch and stop them."""
