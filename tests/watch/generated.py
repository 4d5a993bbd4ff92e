"""Generated jobs with a weekly rhythm and noise. The benchmark uses them too."""

import random

from tests.watch.rig import HOUR, MINUTE, SECOND, run


class NightlyJob:
    """Its size, noise and rhythm are drawn from its name."""

    def __init__(self, name):
        self.name = name
        self.random = draw = random.Random(name)
        self.starts = HOUR + draw.randrange(180) * MINUTE
        self.rows = 10 ** draw.uniform(1.5, 7)
        self.seconds = 10 ** draw.uniform(0.5, 3.3)
        self.noise = draw.uniform(0.02, 0.3)
        self.growth = draw.uniform(0, 0.005)
        self.nights = 0
        self.week = draw.choice(
            [
                [1] * 7,
                [1, 1, 1, 1, 1, 1, 0.05],
                [1, 1, 1, 1, 1, 0.3, 0],
                [3, 1, 1, 1, 1, 0.1, 0.1],
                [draw.uniform(0.3, 2) for _ in range(7)],
            ]
        )

    @property
    def schedule(self):
        hour, minute = divmod(self.starts // MINUTE, 60)
        return f'[[jobs]]\nname = "{self.name}"\nschedule = "{minute} {hour} * * *"\n'

    def run(self, midnight, status="success", *, scale=1, **facts):
        draw = self.random
        self.nights += 1
        load = self.week[midnight.weekday()] * (1 + self.growth * self.nights)
        expected = self.rows * load * draw.lognormvariate(0, self.noise)
        read = round(scale * max(0, draw.gauss(expected, expected**0.5)))
        rejected = min(read, round(draw.expovariate(1 / 2)))
        took = self.seconds * (0.3 + 0.7 * load) * draw.lognormvariate(0, self.noise) * SECOND
        began = midnight + self.starts + draw.uniform(0, 90) * SECOND
        meters = {"read": read, "written": read - rejected, "rejected": rejected}
        return run(self.name, began + took if status else began, status, took=took, meters=meters, **facts)
