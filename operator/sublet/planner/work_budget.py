"""Limits the planner's work. Work is counted in steps and not in seconds, so a snapshot always gives the same plan."""


class Steps:
    """The work done in one cycle. A step is one look at a node or a candidate, and takes a few microseconds."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps

    def budget(self, steps: int) -> "Budget":
        """A budget that runs out after this many more steps."""
        return Budget(self, self.spent + steps)


class Budget:
    def __init__(self, steps: Steps, limit: int) -> None:
        self._steps, self._limit = steps, limit

    @property
    def exhausted(self) -> bool:
        return self._steps.spent >= self._limit
