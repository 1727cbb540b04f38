"""Save a run to one file, and resume it. spaCy itself saves a pipeline as a folder, and never saves the optimiser."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import srsly
from spacy.language import Language
from spacy.training.loop import create_before_to_disk_callback
from thinc.api import Config, Model, get_current_ops, to_numpy

from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.output import WorkloadError
from sublet_workloads.spacy_train.run import Best, Run

CHECKPOINT = "checkpoint.msgpack"
MODEL = "model-best"
_MOMENTS = ("mom1", "mom2", "averages")


def identity(config: Config, data: Iterable[Path]) -> str:
    """Return a hash of what must not change when a run resumes: the pipeline and the data. When to stop may change."""
    sections = {name: config.get(name) for name in ("nlp", "components")}
    digest = hashlib.sha256(json.dumps(sections, sort_keys=True).encode())
    for path in data:
        for file in sorted(path.rglob("*.spacy")) if path.is_dir() else [path]:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoints:
    volume: Volume
    run: Run
    identity: str

    def save(self) -> None:
        run, layers = self.run, _layers(self.run.nlp)

        def portable(table: dict[tuple[int, str], Any]) -> list[tuple[int, str, Any]]:
            return [(layers.index(layer), name, value) for (layer, name), value in table.items() if layer in layers]

        moments = {name: portable(getattr(run.optimizer, name) or {}) for name in _MOMENTS}
        state = {
            "identity": self.identity,
            "step": run.step,
            "weights": run.weights(),
            "best": run.best and asdict(run.best),
            "updates": portable(run.optimizer.nr_update),
            "moments": {name: [(*key, to_numpy(array)) for *key, array in rows] for name, rows in moments.items()},
        }
        self.volume.write(CHECKPOINT, srsly.msgpack_dumps(state))

    def resume(self) -> None:
        """Load the run's last checkpoint, if it has one."""
        content, path = self.volume.read(CHECKPOINT), self.volume.directory / CHECKPOINT
        if content is None:
            return
        try:
            state = srsly.msgpack_loads(content)
            if state["identity"] != self.identity:
                raise WorkloadError(f"{path} is from a run with another pipeline or other data. Delete it to go on.")
            self._load(state)
        except Exception as error:  # A damaged file can raise almost any exception.
            raise WorkloadError(
                f"{path} is damaged, or is another program's ({type(error).__name__}). Delete it to start again."
            ) from error

    def save_model(self) -> None:
        """Write the pipeline for `spacy.load`. A kill leaves it complete or absent, and a resumed run rewrites it."""
        final, partial, old = (self.volume.directory / f"{MODEL}{suffix}" for suffix in ("", ".partial", ".old"))
        try:
            for leftover in partial, old:
                shutil.rmtree(leftover, ignore_errors=True)
            create_before_to_disk_callback(self.run.settings["before_to_disk"])(self.run.nlp).to_disk(partial)
            if final.exists():
                final.rename(old)
            partial.rename(final)
            shutil.rmtree(old, ignore_errors=True)
        except OSError as error:
            raise WorkloadError(f"cannot write {final}: {error.strerror}") from error

    def _load(self, state: dict[str, Any]) -> None:
        run, ops = self.run, get_current_ops()
        run.load_weights(state["weights"])
        run.step, run.best = int(state["step"]), state["best"] and Best(**state["best"])
        layers = _layers(run.nlp)
        run.optimizer.nr_update.update({(layers[index], name): count for index, name, count in state["updates"]})
        for moment, rows in state["moments"].items():
            if (table := getattr(run.optimizer, moment)) is not None:
                table.update({(layers[index], name): ops.asarray(array.copy()) for index, name, array in rows})


def _layers(nlp: Language) -> list[int]:
    """Return the optimiser's ids for the layers. The ids differ between processes, but their order does not."""
    models = [pipe.model for _, pipe in nlp.components if isinstance(getattr(pipe, "model", None), Model)]
    return [part.id for model in models for layer in model.walk() for part in (layer, *layer.shims)]
