"""Pickled profiles from the first release name `Limits` in this module."""

from cinn_py.insight.roofline import Limits  # noqa: F401
