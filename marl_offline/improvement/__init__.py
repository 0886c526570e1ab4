"""From logs to a chosen policy, a verdict on it, and a page for whoever signs it off."""
