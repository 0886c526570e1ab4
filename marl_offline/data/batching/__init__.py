"""From a dataset to the scaled batches that algorithms see."""
