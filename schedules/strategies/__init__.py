"""The strategy that schedules any kernel by its structure, and the steps that `cinn_py/cpu/` shares with it."""
