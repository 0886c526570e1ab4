"""The world model: what a team's step leads to, learned from logs, and how far that is trusted."""
