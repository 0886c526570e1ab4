"""Learning in an environment, on the same trainer and algorithms as learning from logs."""
