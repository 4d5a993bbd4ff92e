"""Tell when this process is storing an import or a backlog, so that the watch can leave it the CPU."""

LARGE_BATCH_EVENTS = 10_000
QUIET_S = 2  # with no large batch for this long, the burst is over
LONGEST_S = 40  # past this it is the normal load, and nothing waits for it


class Burst:
    def __init__(self) -> None:
        self.began = self.latest = float("-inf")

    def note(self, events: int, now: float) -> None:
        if events >= LARGE_BATCH_EVENTS:
            self.began = now if now - self.latest > QUIET_S else self.began
            self.latest = now

    def is_on(self, now: float) -> bool:
        return now - self.latest <= QUIET_S and now - self.began <= LONGEST_S
