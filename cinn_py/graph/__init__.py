"""The graph of ops: its data structure here, its passes in `passes/`, and ops made of others in `composite/`."""
