"""Helpers that know nothing of graphs or kernels."""
