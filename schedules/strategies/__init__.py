"""The steps and cost models that the automatic scheduler and the strategies of `cinn_py/cpu/` share."""
