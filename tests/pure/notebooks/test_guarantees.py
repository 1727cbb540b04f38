import pytest

from sublet.notebooks.discovery import find_notebooks, quotas_by_namespace
from sublet.notebooks.guarantees import guaranteed
from sublet.planner.policy import Policy, Share
from tests.pure.notebooks.build import cache_of, raw_pod


@pytest.mark.parametrize(
    ("gpus", "ceiling", "within"), [(3, None, 0), (4, None, 1), (9, None, 2), (9, 5, 1), (9, 0, 0)]
)
def test_what_running_notebooks_hold_counts_against_the_guarantee(gpus, ceiling, within):
    pods = raw_pod("lab-0"), raw_pod("lab-1", nodeName=None), raw_pod("lab-2", nodeName=None)
    cache = cache_of(*pods, policies=[{"guaranteedGpus": gpus}])
    policy = Policy(defaults=Share(max_guaranteed_gpus=ceiling))
    keys = guaranteed(find_notebooks(cache), quotas_by_namespace(cache), policy)
    assert sorted(key[-5:] for key in keys) == ["lab-1", "lab-2"][:within]
