"""Networks for a team. They alone know how weights are shared between agents."""
