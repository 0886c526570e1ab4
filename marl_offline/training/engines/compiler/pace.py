"""Decides whether helper threads pay, by timing updates with and without them."""

TRIAL_SECONDS, TRIAL_UPDATES = 0.05, 3
KEPT_FOR = 20  # trials' worth of time, before both ways are timed again
WORTH = 0.9  # helpers must bring an update down to this share, since others could use their cores


class Pace:
    """On a busy machine, a helper that loses its core holds up the task in its hands."""

    def __init__(self, helpers: int) -> None:
        self.helpers = self.most = helpers
        self.seconds, self.updates = 0.0, 0
        self.rival: float | None = None  # the other way's seconds per update, during a trial
        self.stretch = 1  # how many trials' worth the present way is kept

    def note(self, seconds: float) -> None:
        """Count an update that took so long."""
        self.seconds, self.updates = self.seconds + seconds, self.updates + 1
        if min(self.seconds / TRIAL_SECONDS, self.updates / TRIAL_UPDATES) < self.stretch:
            return
        own = self.seconds / self.updates / (WORTH if self.helpers else 1)
        if self.rival is None or self.rival < own:
            self.helpers = self.most - self.helpers
        self.rival, self.stretch = (own, 1) if self.rival is None else (None, KEPT_FOR)
        self.seconds, self.updates = 0.0, 0
