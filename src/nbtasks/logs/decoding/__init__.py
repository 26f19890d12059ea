"""What all formats are built from: base classes, the recorder of rows, and ways to open a file."""
