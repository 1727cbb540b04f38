"""The simulated nodes, which no scheduler can overcommit."""


class Overcommitted(Exception):
    """A scheduler handed out GPUs that were not free, which is a bug in that scheduler."""


class Nodes:
    def __init__(self, number: int, gpus_each: int) -> None:
        self.gpus_each = gpus_each
        self.free = [gpus_each] * number

    def take(self, node: int, gpus: int) -> None:
        if gpus > self.free[node]:
            raise Overcommitted(f"node {node} has {self.free[node]} GPUs free, and {gpus} were handed out")
        self.free[node] -= gpus

    def release(self, node: int, gpus: int) -> None:
        self.free[node] += gpus

    def tightest(self, gpus: int, workers: int = 1) -> list[int] | None:
        """Chooses for each worker the fullest node that has room. Returns None if the workers do not all fit."""
        chosen: list[int] = []
        for free, node in sorted((free, node) for node, free in enumerate(self.free) if free >= gpus):
            chosen += [node] * (free // gpus)
            if len(chosen) >= workers:
                return chosen[:workers]
        return None
