"""Pure tensor functions. Values are `[batch, time, agent]`; extra axes come first."""
