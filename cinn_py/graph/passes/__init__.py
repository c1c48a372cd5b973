"""The passes over the graph. `compiler/pipeline.py` lists them in order."""
