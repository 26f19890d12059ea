"""What the widget, the dashboard and the HTML report are sent, and may ask."""
