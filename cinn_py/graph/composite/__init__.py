"""Composite ops: functions that add several nodes to a graph. The front ends share them."""
