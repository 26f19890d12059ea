"""The commands of the `nbtasks` program. `%task` shares those that work on tasks, the verbs."""
