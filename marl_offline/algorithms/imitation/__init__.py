"""Methods that choose or weigh what to clone."""
