"""A run around its learner: the folder, checkpoints, logs and evaluations."""
