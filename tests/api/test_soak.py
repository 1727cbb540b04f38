import pytest

from dev.bench import soak


@pytest.mark.slow
def test_a_short_soak_has_every_ingredient_and_breaks_no_promise():
    """The soak starts a control plane of its own, and raises an error unless it passes."""
    soak.report(seeds=[1], seconds=soak.LEAST_SECONDS)
