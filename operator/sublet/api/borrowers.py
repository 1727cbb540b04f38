"""Which unmanaged pods may borrow from idle notebooks. The commands and the operator share these rules."""

from typing import Literal

Borrowers = Literal["None", "Batch", "All"]


def is_placeholder(priority: int, restart_policy: str) -> bool:
    """Whether a pod only keeps room for others. One of negative priority that runs to completion does real work."""
    return priority < 0 and restart_policy == "Always"


def why_not_a_borrower(borrowers: Borrowers, *, has_controller: bool, restart_policy: str, priority: int) -> str | None:
    """Returns why no notebook lends to a pod, as a clause, or None if one may."""
    if is_placeholder(priority, restart_policy):
        return "it is a placeholder of negative priority"
    if borrowers == "None":
        return "policy.borrowers is None"
    if borrowers == "Batch" and not has_controller:
        return "it has no controller, and policy.borrowers is Batch"
    if borrowers == "Batch" and restart_policy == "Always":
        return "its restartPolicy is Always, and policy.borrowers is Batch"
    return None
