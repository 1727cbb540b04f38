"""What ordinary notebooks leave behind with each library goes through a loan and the give-back, in a real kernel."""

import pytest

from tests.pure.jupyter.frameworks import python_with_frameworks
from tests.pure.jupyter.lab import STOCK, Lab

pytestmark = pytest.mark.slow

# Each has a cell, a cell that must then succeed, and the variables that the user is told about.
NOTEBOOKS = {
    "torch hooks, switches and graphs": (
        """
import torch
torch.set_default_dtype(torch.float64); torch.backends.cudnn.benchmark = True; torch.set_printoptions(precision=1)
layer, seen = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 1)), []
layer.bias.register_hook(torch.zeros_like)
layer.register_forward_hook(lambda *_: seen.append(1))
loss = layer(torch.ones(2)).sum()
""",
        """
assert torch.ones(1).dtype == torch.float64 and torch.backends.cudnn.benchmark and "0.3]" in str(torch.tensor([0.26]))
try: loss.backward()
except RuntimeError as error: message = str(error)
assert "Compute the tensor again" in message
optimizer = torch.optim.SGD(layer.parameters())  # This imports parts of torch for the first time.
layer(torch.ones(2)).sum().backward()
assert seen == [1, 1] and layer.bias.grad == 0
""",
        ["loss"],
    ),
    "lightning and transformers": (
        """
import lightning, torch, transformers
class Tuned(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__(); self.save_hyperparameters()
        sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, vocab_size=9)
        self.bert = transformers.BertForMaskedLM(transformers.BertConfig(**sizes))
    def training_step(self, batch): return self.bert(batch, labels=batch).loss
    def configure_optimizers(self): return torch.optim.Adam(self.parameters(), self.hparams.rate)
tokens = torch.randint(9, (4, 3)); loader = torch.utils.data.DataLoader(tokens, 2)
model, trainer = Tuned(0.01), lightning.Trainer(max_epochs=1, enable_progress_bar=False)
trainer.fit(model, loader); model.eval(); transformers.logging.set_verbosity_error()
with torch.no_grad(): expected = model.bert(tokens, output_hidden_states=True)
""",
        """
again = model.bert(tokens, output_hidden_states=True)
assert again.logits.equal(expected.logits) and len(again.hidden_states) == 2
assert model.bert.get_output_embeddings().weight is model.bert.get_input_embeddings().weight
trainer.fit_loop.max_epochs = 2; trainer.fit(model, loader)
assert trainer.global_step == 4 and transformers.logging.get_verbosity() == 40
""",
        [],
    ),
    "keras on tensorflow": (
        """
import keras, numpy as np, tensorflow as tf
class Scaled(keras.Model):
    def __init__(self, inner, factor=1.0):
        super().__init__(); self.inner, self.factor = inner, factor
    def call(self, x): return self.factor * self.inner(x)
class Twice(tf.Module):
    @tf.function
    def __call__(self, x): return 2 * x
shared, x, twice = keras.layers.Dense(1), np.ones((2, 3), "f4"), Twice()
model = Scaled(shared, factor=3.0); model.compile("adam", "mse")
pairs = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(2).map(lambda a, b: (a, b + 1))
counted = tf.data.Dataset.from_generator(lambda: range(3), output_signature=tf.TensorSpec((), tf.int32))
model.fit(pairs, verbose=0); expected = model.predict(x, verbose=0); twice(tf.ones(2)); None
""",
        """
assert (model.predict(x, verbose=0) == expected).all() and model.inner is shared
model.fit(pairs, verbose=0)
assert int(model.optimizer.iterations) == 2 and list(counted.as_numpy_iterator()) == [0, 1, 2]
tf.saved_model.save(twice, "exported")
assert tf.saved_model.load("exported")(tf.ones(2)).numpy().tolist() == [2, 2]
""",
        [],
    ),
    "jax and flax": (
        """
import jax, jax.numpy as jnp, optax
from flax import linen
from flax.training.train_state import TrainState
jax.config.update("jax_enable_x64", True)
@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, value): self.value = value
    def tree_flatten(self): return (self.value,), None
    @classmethod
    def tree_unflatten(cls, _, values): return cls(*values)
x, key, net = jnp.ones((1, 3)), jax.random.key(0), linen.Dense(2)
@jax.jit
def step(state): return state.apply_gradients(grads=jax.grad(lambda p: state.apply_fn(p, x).sum())(state.params))
state = step(TrainState.create(apply_fn=net.apply, params=net.init(key, x), tx=optax.adam(0.1)))
expected, drawn = step(state), jax.random.normal(key)
""",
        """
assert jax.tree.all(jax.tree.map(jnp.array_equal, step(state), expected)) and jax.random.normal(key) == drawn
assert jnp.ones(1).dtype == "float64" and jax.tree.leaves(Box(1)) == [1]
""",
        [],
    ),
    "tables, trees and text": (
        """
import numpy as np, pandas as pd, polars as pl, sklearn, spacy, xgboost
sklearn.set_config(transform_output="pandas")
frame = pd.DataFrame({"x": np.arange(8.0), "y": [0, 1] * 4}); groups = frame.groupby("y")
query = pl.LazyFrame({"n": [1, 2]}).select(pl.col("n") * 2)
matrix = xgboost.DMatrix(frame[["x"]], frame.y); booster = xgboost.train({}, matrix, 2)
expected, nlp = booster.predict(matrix), spacy.blank("en")
doc = nlp("Two words")
for token in doc: pass
""",
        """
assert groups.x.sum().tolist() == [12, 16] and query.collect()["n"].to_list() == [2, 4]
assert (booster.predict(matrix) == expected).all() and sklearn.get_config()["transform_output"] == "pandas"
assert token.doc is doc and token.text == "words" and doc.vocab is nlp.vocab
""",
        [],
    ),
    "a plot style": (
        """
%config InlineBackend.figure_format = "svg"
import matplotlib.pyplot as plt
plt.plot([1]); plt.rcParams["figure.figsize"] = 1, 2
""",
        """
assert plt.rcParams["figure.figsize"] == [1, 2] and plt.isinteractive()
assert "image/svg+xml" in get_ipython().display_formatter.format(plt.plot([1])[0].figure)[0]
""",
        [],
    ),
    "no plot yet": ("import matplotlib.pyplot as plt", "plt.plot([1]); assert plt.isinteractive()", []),
}


@pytest.fixture
async def lab(tmp_path):
    lab = Lab(tmp_path, python=python_with_frameworks(), kernel=STOCK)
    lab.start()
    await lab.ready()
    yield lab
    lab.stop()


@pytest.mark.parametrize("name", NOTEBOOKS)
async def test_work_goes_on(lab, name):
    before, after, named = NOTEBOOKS[name]
    await lab.run(before)
    skipped = []
    for move in ("loan", "give-back"):
        saved = await lab.save(save_id=move, timeout=600)
        skipped += saved.skipped
        await lab.close_all()
        assert (await lab.restore(saved.path)).problems == ()
    assert [item.split()[1] for item in skipped] == named
    await lab.run(after)
