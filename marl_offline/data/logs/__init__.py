"""Users' own logs: arrays and tables, with declared action spaces."""
