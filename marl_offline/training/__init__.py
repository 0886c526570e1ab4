"""The one trainer: updates, engines, checkpoints and logs."""
