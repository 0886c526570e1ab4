"""Methods with a central critic."""
