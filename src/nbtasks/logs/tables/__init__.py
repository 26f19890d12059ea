"""From what happened to columns: prices, the frames, and comparisons."""
