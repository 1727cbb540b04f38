"""The programs that run in the soak's pods. Each function returns the container's exit code."""

from pathlib import Path

from dev.bench.notebook import serving
from dev.bench.soak.run import Run, at_most, until
from dev.bench.soak.sandbox import Sandbox
from dev.faults.observer.objects import variables_of
from sublet.jupyter import CONFIG_FILE
from sublet.notebooks.admission.pod_patch import CONFIG_ANNOTATION

TRAINER_IMAGE, JUPYTER_IMAGE = "trainer", "jupyter"
MISSING_IMAGE, MISSING_CONFIG_MAP = "no-such-image", "no-such-config-map"
_TERMINATED = 143


async def run_container(run: Run, sandbox: Sandbox) -> int:
    programs = {TRAINER_IMAGE: _train, JUPYTER_IMAGE: _serve_jupyter}
    return await programs.get(sandbox.pod["spec"]["containers"][0]["image"], _sleep)(run, sandbox)


async def _train(run: Run, sandbox: Sandbox) -> int:
    """Simulates a trainer. The history records when it really ran, which is when it could have written checkpoints."""
    variables, attempt = variables_of(sandbox.pod), int(sandbox.labels["sublet.dev/attempt"])
    dice = run.dice(f"{sandbox.labels['sublet.dev/job']} {attempt} {variables['RANK']}")
    fails = attempt == 1 and variables["RANK"] == variables.get("FAILING_RANK")
    seconds = float(variables["WORK_SECONDS"]) / attempt * (0.5 if fails else dice.uniform(0.9, 1))
    with run.history.during("training", pod=sandbox.uid, outcome="stopped") as note:
        await run.pause(seconds, unless=lambda: sandbox.must_stop)
        await until(lambda: not sandbox.unkillable)
        if not sandbox.must_stop:
            note.facts["outcome"] = "failed" if fails else "finished"
            return int(fails)
        await at_most(dice.uniform(0.1, 3), lambda: sandbox.killed)  # The trainer writes a last checkpoint.
    return dice.choice([0, 1, _TERMINATED])  # Real trainers exit with any of these codes after SIGTERM.


async def _serve_jupyter(run: Run, sandbox: Sandbox) -> int:
    """Runs a real Jupyter server with the pod's address and environment, and with its node's clock.

    Only the home folder outlives the server.
    """
    container = sandbox.pod["spec"]["containers"][0]
    home = next(Path(mount["mountPath"]) for mount in container["volumeMounts"] if mount["name"] == "home")
    variables = variables_of(sandbox.pod) | {"PYTHONPATH": str(Path(__file__).with_name("site"))}
    variables |= {"CLOCK_SKEW_SECONDS": str(sandbox.machine.clock_skew), "PYTHONDONTWRITEBYTECODE": "1"}
    if config := sandbox.pod["metadata"].get("annotations", {}).get(CONFIG_ANNOTATION):  # A kubelet would mount it.
        (home / ".jupyter").mkdir(exist_ok=True)
        (home / ".jupyter" / CONFIG_FILE).write_text(config)
    async with serving(home, sandbox.address, container["ports"][0]["containerPort"], variables) as sandbox.server:
        await until(lambda: sandbox.must_stop)
        sandbox.server = None
    return 0


async def _sleep(run: Run, sandbox: Sandbox) -> int:
    await until(lambda: sandbox.must_stop)
    return _TERMINATED
