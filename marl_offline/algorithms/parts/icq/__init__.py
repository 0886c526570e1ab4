"""What ICQ adds to its paper, one part in each file. `team/icq.py` has the paper's core."""
