"""The live engine: rules, stores, the task file and jobs."""
