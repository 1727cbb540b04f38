import pytest

from sublet.api import GpuTrainingJob
from sublet.jobs.builder.template import InvalidJob, checked_template
from sublet.snapshot.requirements import amounts
from tests.objects import job, template


def node_affinity(count):
    terms = [{"matchExpressions": [{"key": f"k{index}", "operator": "Exists"}]} for index in range(count)]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def check(**spec):
    return checked_template(GpuTrainingJob.model_validate(job(**spec)))


@pytest.mark.parametrize(
    ("field", "make", "limit", "named"),
    [
        ("affinity", node_affinity, 256, ".affinity.nodeAffinity"),
        ("nodeSelector", lambda count: {f"k{index}": "" for index in range(count)}, 256, ".nodeSelector"),
        ("tolerations", lambda count: [{"key": "a"}] * count, 256, ".tolerations"),
        ("initContainers", lambda count: [{"name": "a"}] * count, 64, ".initContainers"),
        ("overhead", lambda count: {f"a/k{index}": "1" for index in range(count)}, 64, ""),
    ],
)
def test_what_the_planner_holds_against_every_node_is_limited(field, make, limit, named):
    assert check(template=template(**{field: make(limit)}))
    with pytest.raises(InvalidJob, match=f"^spec.template.spec{named}: has {limit + 1} .* at most {limit}$"):
        check(template=template(**{field: make(limit + 1)}))


@pytest.mark.parametrize("quantity", ["1e-999999999", "9" * 100, "NaN", "4GB", "", "\u0663"])
def test_an_absurd_quantity_never_reaches_the_api_server(quantity):
    with pytest.raises(InvalidJob, match=r"^spec.resources.limits.memory: .* is not a quantity"):
        check(resources={"limits": {"memory": quantity}})


@pytest.mark.parametrize("quantity", [2, "0.5", ".5", "1.", "+1", "500m", "1.5Gi", "129e6", "1E3", "1E"])
def test_every_usual_form_of_a_quantity_is_accepted_and_counted(quantity):
    check(resources={"limits": {"memory": quantity}})
    assert amounts({"memory": str(quantity)})["memory"] > 0
