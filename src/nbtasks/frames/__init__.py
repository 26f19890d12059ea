"""Column schemas, and tasks and events as DataFrames."""
