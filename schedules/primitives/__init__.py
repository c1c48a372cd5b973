"""The primitives of `Schedule`, as pure functions from one state to the next."""
