"""The magics and the widget."""
