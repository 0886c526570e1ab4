"""What turns an agent's inputs into features."""
