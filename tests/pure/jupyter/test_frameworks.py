"""Real models through a loan and the give-back, on the CPU."""

import pytest

from tests.pure.jupyter.frameworks import python_with_frameworks
from tests.pure.jupyter.ipython import FINE, SHORT_OF_MEMORY, in_ipython, restoring, saving
from tests.pure.jupyter.lab import STOCK, Lab

pytestmark = pytest.mark.slow

TORCH = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.tied = torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
    def forward(self, x): return self.tied(self.drop(self.first(x)))
def start():
    torch.manual_seed(0)
    net = Net()
    optimizer = torch.optim.Adam(net.parameters())
    return net, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2)
def step(net, optimizer, schedule):
    optimizer.zero_grad()
    loss = net(torch.randn(8, 4)).square().mean()
    loss.backward(); optimizer.step(); schedule.step()
    return loss
uninterrupted = start()
expected = [step(*uninterrupted).item() for _ in range(6)]
net, optimizer, schedule = start()
losses = [step(net, optimizer, schedule) for _ in range(3)]
"""
TORCH_CHECK = """
assert net.tied.weight is net.first.weight is optimizer.param_groups[0]["params"][0] and net.first.bias.grad.any()
losses += [step(net, optimizer, schedule) for _ in range(3)]
assert [loss.item() for loss in losses] == expected
"""
KERAS = """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy as np
x = np.random.rand(16, 4).astype("f4")
class Doubled(keras.layers.Layer):
    def call(self, values): return 2 * values
def squared(wanted, got): return (wanted - got) ** 2
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh"), Doubled(), keras.layers.Dense(1)])
model.compile("adam", squared)
history = model.fit(x, x[:, 0], epochs=2, verbose=0)
expected = model.predict(x, verbose=0)
"""
KERAS_CHECK = """
assert (model.predict(x, verbose=0) == expected).all() and history.model is model and len(history.history["loss"]) == 2
model.fit(x, x[:, 0], verbose=0)
assert int(model.optimizer.iterations) == 3 and (model.predict(x, verbose=0) != expected).any()
"""
SCIKIT_LEARN = """
import matplotlib.pyplot as plt, pandas as pd
from sklearn import datasets, ensemble, pipeline, preprocessing
x, y = datasets.load_iris(return_X_y=True, as_frame=True)
doubled = preprocessing.FunctionTransformer(lambda values: values * 2)
model = pipeline.make_pipeline(doubled, ensemble.RandomForestClassifier(5)).fit(x, y)
expected = model.predict_proba(x)
figure, axes = plt.subplots(); axes.plot(y)
"""
SCIKIT_LEARN_CHECK = (
    "assert (model.predict_proba(x) == expected).all() and axes.figure is figure and len(axes.lines) == 1"
)


@pytest.fixture(scope="module")
def python():
    return python_with_frameworks()


@pytest.fixture
async def lab(tmp_path, python):
    lab = Lab(tmp_path, python=python, kernel=STOCK)  # scikit-learn imports cloudpickle
    lab.start()
    await lab.ready()
    yield lab
    lab.stop()


@pytest.mark.parametrize(
    ("work", "check"),
    [(TORCH, TORCH_CHECK), (KERAS, KERAS_CHECK), (SCIKIT_LEARN, SCIKIT_LEARN_CHECK)],
    ids=["torch", "keras", "scikit-learn"],
)
async def test_models_survive_and_their_caches_are_not_carried(lab, tmp_path, work, check):
    volume = tmp_path / "volume"
    volume.mkdir()
    await lab.run(work)
    for move in ("loan", "give-back"):
        saved = await lab.save(save_id=move, volumes=[str(volume)], roots=[str(lab.home), str(lab.tmp)], timeout=600)
        assert saved.skipped == ()
        assert not list(volume.glob(".sublet/*/files.tar"))
        await lab.close_all()
        assert (await lab.restore(saved.path)).problems == ()
    await lab.run(check)


def test_cuda_tensors_that_do_not_fit_stay_on_disk_and_remember_their_gpu(tmp_path, python):
    as_if_on_gpu = """
import sys, torch
weights = torch.ones(8 << 20)
sys._sublet = {"devices": {weights.untyped_storage()._cdata: ("cuda:63", None)}}"""
    check = """
weights += 1
assert weights.mean() == {} and "0.buffers" in open("/proc/self/maps").read()
assert sys._sublet["devices"][weights.untyped_storage()._cdata][0] == "cuda:63"
"""
    in_ipython(tmp_path, as_if_on_gpu, *saving(tmp_path), python=python)
    for value in (2, 3):
        steps = (SHORT_OF_MEMORY, restoring(tmp_path), check.format(value), *saving(tmp_path))
        assert in_ipython(tmp_path, *steps, python=python)[0] == FINE


def test_what_is_added_to_a_model_during_a_loan_follows_it_and_other_new_tensors_are_named(tmp_path, python):
    as_if_on_gpu = """
import sys, torch
device, model, labels = torch.device("cuda:63"), torch.nn.Sequential(torch.nn.Linear(2, 2)), torch.ones(2)
sys._sublet = {"devices": {each.untyped_storage()._cdata: ("cuda:63", None) for each in model.parameters()}}"""
    while_lent = """
model.append(torch.nn.Linear(2, 1).to(device))
batch, optimizer = torch.ones(2).to(device), torch.optim.Adam(model.parameters())
model(batch).sum().backward(); optimizer.step()"""
    check = """
home = lambda tensor: sys._sublet["devices"].get(tensor.untyped_storage()._cdata, ["cpu"])[0]
added = model[1].weight
assert {home(added), home(added.grad), home(optimizer.state[added]["exp_avg"])} == {"cuda:63"}
assert home(labels) == home(batch) == "cpu"
assert ("device", "cuda:63") == sys._sublet["homes"][id(device)][0]"""
    in_ipython(tmp_path, as_if_on_gpu, *saving(tmp_path), python=python)
    saved = in_ipython(tmp_path, restoring(tmp_path), while_lent, *saving(tmp_path), python=python)[2]
    assert saved["result"]["skipped"] == [
        "batch (it was made while the GPUs were lent, so it stays on the CPU; move it with .to(device))"
    ]
    assert in_ipython(tmp_path, restoring(tmp_path), check, python=python) == [FINE]
