"""Writes points on two noisy spirals to data/points.csv. It needs only Python."""

import math
import random
from pathlib import Path

random.seed(0)
Path("data").mkdir(exist_ok=True)
with open("data/points.csv", "w") as file:
    for index in range(2000):
        radius, label = random.uniform(0.1, 1), index % 2
        angle = 3 * math.pi * radius + math.pi * label + random.gauss(0, 0.3)
        print(radius * math.cos(angle), radius * math.sin(angle), label, sep=",", file=file)
