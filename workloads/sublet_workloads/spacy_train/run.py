"""A wrapper around spaCy's own training loop that can start at any step."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Example, loop
from spacy.util import registry, resolve_dot_names
from thinc.api import fix_random_seed

# Checkpoints leave these out. They are rebuilt from the config at each start, and the vectors can be large.
_NOT_LEARNED = ["vocab", "tokenizer", "meta", "config"]


@dataclass(frozen=True)
class Best:
    step: int
    score: float
    performance: dict[str, Any]  # This goes into the pipeline's meta.json.
    weights: bytes


class Run:
    """A pipeline in training, and all that a checkpoint must hold."""

    def __init__(self, nlp: Language) -> None:
        config = nlp.config.interpolate()
        self.nlp = nlp
        self.settings = registry.resolve(config["training"], schema=ConfigSchemaTraining)
        names = [self.settings["train_corpus"], self.settings["dev_corpus"]]
        self.train_corpus, self.dev_corpus = resolve_dot_names(config, names)
        self.optimizer = self.settings["optimizer"]
        self.step = 0  # The number of steps taken.
        self.best: Best | None = None

    def steps(self) -> Iterator[dict[str, float]]:
        """Train from `self.step` until the config says to stop. After each step, yield each component's loss."""
        settings, first = self.settings, self.step
        dropout, before_update = settings["dropout"], settings["before_update"]
        for _ in range(first):
            self.optimizer.step_schedules()
        # spaCy's loop counts from 0 and would forget the best score, so stopping and scoring are done here.
        updates = loop.train_while_improving(
            self.nlp,
            self.optimizer,
            self._batches(),
            evaluate=lambda: (0.0, {}),
            eval_frequency=sys.maxsize,
            patience=0,
            max_steps=0,
            dropout=dropout if isinstance(dropout, float) else itertools.islice(dropout, first, None),
            accumulate_gradient=settings["accumulate_gradient"],
            exclude=settings["frozen_components"],
            annotating_components=settings["annotating_components"],
            before_update=before_update and (lambda nlp, info: before_update(nlp, info | {"step": self.step})),
        )
        for _, info, _ in updates:
            self.step += 1
            yield {name: float(loss) for name, loss in info["losses"].items()}
            info["losses"].clear()

    def evaluate(self) -> float:
        """Score the pipeline on the dev corpus, and keep its weights if they are the best yet."""
        weights = self.settings["score_weights"]
        with self.nlp.use_params(self.optimizer.averages):
            score, scores = loop.create_evaluation_callback(self.nlp, self.dev_corpus, weights)()
            if self.best is None or score > self.best.score:
                performance = {name: scores[name] for name in weights if name in scores}
                self.best = Best(self.step, float(score), performance, self.weights())
        return float(score)

    def weights(self) -> bytes:
        content: bytes = self.nlp.to_bytes(exclude=_NOT_LEARNED)
        return content

    def load_weights(self, content: bytes) -> None:
        self.nlp.from_bytes(content, exclude=_NOT_LEARNED)

    def _batches(self) -> Iterator[tuple[int, list[Example]]]:
        """Yield the batches from `self.step` on. Each step is seeded, so a resumed run matches an unbroken one."""
        settings = self.settings
        batches = loop.create_train_batches(self.nlp, self.train_corpus, settings["batcher"], settings["max_epochs"])
        for step in itertools.count():
            if settings["seed"] is not None:
                fix_random_seed((settings["seed"] * 1_000_003 + step) % 2**32)
            if self._should_stop() or (batch := next(batches, None)) is None:
                return
            if step == self.step:
                yield batch

    def _should_stop(self) -> bool:
        max_steps, patience = self.settings["max_steps"], self.settings["patience"]
        return bool(0 < max_steps <= self.step or (self.best and 0 < patience <= self.step - self.best.step))
