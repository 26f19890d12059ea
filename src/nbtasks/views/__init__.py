"""What the panel is sent and may ask, on any transport; static HTML and text."""
