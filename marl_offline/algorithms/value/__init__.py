"""Single-agent methods that learn action values."""
