"""Methods that need an environment."""
