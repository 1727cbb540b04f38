"""The check at the idle warning, with a real API server and a real Jupyter."""

import asyncio

from tests.api.test_evictions import notebook
from tests.objects import events, quota


def test_the_user_is_told_by_name_what_would_differ_and_the_save_is_kept(kubectl, lab):
    def warned(text):
        warnings = [event["message"] for event in events(kubectl, "lab-0") if event["reason"] == "IdleWarning"]
        return any(text in warning for warning in warnings)

    asyncio.run(lab.run("answer, numbers = 42, (n for n in range(3))"))
    kubectl.apply(quota(idleAfter="16s", warnBefore="8s"), notebook(lab))
    kubectl.wait("the warning", lambda: warned("everything except a.ipynb: numbers (a generator)"), 90)
    asyncio.run(lab.close_all())
    assert "Restored 1 variable" in asyncio.run(lab.run("%sublet restore"))
    assert asyncio.run(lab.run("print(answer)")) == "42"
