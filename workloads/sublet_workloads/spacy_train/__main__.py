"""Train a spaCy pipeline from a config. Options such as --training.max_epochs 20 override it, as in `spacy train`."""

import argparse
import math
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import spacy
from spacy.cli._util import import_code, parse_config_overrides, show_validation_error
from spacy.training import Corpus, Example
from spacy.training.initialize import init_nlp
from thinc.api import Config

from sublet_workloads.common import output, sigterm, single_device
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.cli import positive_number
from sublet_workloads.spacy_train import corpus
from sublet_workloads.spacy_train.checkpoints import Checkpoints, identity
from sublet_workloads.spacy_train.run import Run

DEFAULT_CONFIG = Path(__file__).with_name("textcat.cfg")


@dataclass(frozen=True)
class Options:
    config: Path
    data: Path | None
    code: Path | None
    checkpoint_seconds: float
    overrides: dict[str, Any]


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="spacy-train", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--config", type=Path, default=DEFAULT_CONFIG, help="a spaCy config (default: a text classifier)")
    add("--data", type=Path, help="a .csv or .jsonl file of texts and labels, or a folder of .spacy files")
    add("--code", type=Path, help="a Python file that registers functions for the config")
    add("--checkpoint-seconds", type=positive_number, default=30, help="time between checkpoints (default: 30)")
    known, rest = parser.parse_known_args()
    if unknown := [word for word in rest if word.startswith("--") and "." not in word.partition("=")[0]]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return Options(**vars(known), overrides=parse_config_overrides(rest))


def load_config(options: Options) -> Config:
    try:
        return spacy.util.load_config(options.config, overrides=options.overrides, interpolate=False)
    except Exception as error:  # configparser, confection and spaCy each raise their own types.
        raise output.WorkloadError(f"cannot read the config {options.config}: {str(error).strip()}") from error


def attach_data(config: Config, data: Path | None, temporary: Path) -> tuple[list[Path], Path | None]:
    """Point the config at the data, unless it names its own. Return the training data's files and the test file."""
    paths = config.setdefault("paths", {})
    reads_paths = "corpora" not in config or re.search(r"paths[.:]train", str(config["corpora"]))
    if data is None and (paths.get("train") or not reads_paths):
        interpolated = config.interpolate()["paths"]
        named = [Path(interpolated[split]) for split in ("train", "dev") if interpolated.get(split)]
        for path in named:
            if path.suffix == ".spacy" or not path.exists():
                corpus.check(path)
        return named, None
    if not reads_paths:
        raise output.WorkloadError("--data sets paths.train and paths.dev, but the config's corpora do not read them")
    data = data or corpus.BUNDLED
    output.say(f"learning from {data}")
    files = corpus.prepare(data, spacy.blank(config.get("nlp", {}).get("lang") or "xx"), temporary)
    paths.update(train=str(files["train"]), dev=str(files["dev"]))
    return [files["train"], files["dev"]] if data.is_dir() else [data], files.get("test")


def initialise(config: Config, path: Path, device: str) -> Run:
    try:
        with show_validation_error(path, hint_fill=False):
            return Run(init_nlp(config, use_gpu=0 if device == "cuda" else -1))
    # For example, vectors are not installed, or the data lacks the right labels.
    except (OSError, ValueError) as error:
        raise output.WorkloadError(f"cannot set up the pipeline in {path}: {error}") from error


def train(run: Run, checkpoints: Checkpoints | None, interval: float, termination: sigterm.Termination) -> None:
    """Train to the end, and leave the best weights in the pipeline. On SIGTERM, checkpoint and exit."""
    saved_at = time.monotonic()
    losses: defaultdict[str, float] = defaultdict(float)

    def score() -> None:
        summary = "".join(f"{name} loss {loss:.3f}, " for name, loss in losses.items())
        output.say(f"step {run.step}: {summary}dev score {run.evaluate():.3f}")
        losses.clear()

    for step_losses in run.steps():
        for name, loss in step_losses.items():
            if not math.isfinite(loss):
                raise output.WorkloadError(f"the loss of {name} is {loss} at step {run.step}. Lower the learn_rate.")
            losses[name] += loss
        if run.step % run.settings["eval_frequency"] == 0:
            score()
        if termination.requested:
            if checkpoints:
                checkpoints.save()
            output.say(f"stopped after step {run.step}" + (", checkpointed" if checkpoints else ""))
            sys.exit(sigterm.EXIT_CODE)
        if checkpoints and time.monotonic() - saved_at >= interval:
            checkpoints.save()
            saved_at = time.monotonic()

    if run.step % run.settings["eval_frequency"] or not run.best:
        score()
    if checkpoints:
        checkpoints.save()
    assert run.best
    run.load_weights(run.best.weights)
    run.nlp.meta["performance"] = run.best.performance


def held_out_scores(run: Run, test: Path | None) -> dict[str, object]:
    """Return the config's scores and, for a classifier, its accuracy and that of guessing the commonest label."""
    nlp = run.nlp
    examples = list((Corpus(test) if test else run.dev_corpus)(nlp))
    scores = nlp.evaluate(examples)
    weighted = [name for name, weight in run.settings["score_weights"].items() if weight]
    result: dict[str, object] = {
        "heldOut": "test" if test else "dev",
        "heldOutTexts": len(examples),
        "scores": {name: round(float(scores[name]), 4) for name in weighted if scores.get(name) is not None},
    }
    factories = [nlp.get_pipe_meta(name).factory for name in nlp.pipe_names]
    if [factory for factory in factories if factory.startswith("textcat")] == ["textcat"]:
        # A streamed corpus may have no end.
        streamed = run.settings["max_epochs"] < 0
        ((majority, _),) = Counter(map(_label, examples if streamed else run.train_corpus(nlp))).most_common(1)
        guesses = [max(doc.cats, key=doc.cats.get) for doc in nlp.pipe(each.reference.text for each in examples)]
        labels = [_label(each) for each in examples]
        result["accuracy"] = round(sum(a == b for a, b in zip(guesses, labels, strict=True)) / len(labels), 4)
        result["majorityAccuracy"] = round(labels.count(majority) / len(labels), 4)
    return result


def _label(example: Example) -> str | None:
    categories: dict[str, float] = example.reference.cats
    return max(categories, key=categories.__getitem__, default=None)


def main() -> None:
    options = parse_options()
    single_device.exit_unless_first_worker("spacy-train")
    volume = Volume.from_environment()
    device = "cuda" if spacy.prefer_gpu() else "cpu"
    output.placement(0, 1, device)
    if not volume:
        output.say("the job has no checkpoint volume, so the trained pipeline will not be saved")
    import_code(options.code)
    with sigterm.Termination() as termination, tempfile.TemporaryDirectory() as temporary:
        config = load_config(options)
        data, test = attach_data(config, options.data, Path(temporary))
        run = initialise(config, options.config, device)
        checkpoints = Checkpoints(volume, run, identity(config.interpolate(), data)) if volume else None
        if checkpoints:
            checkpoints.resume()
        if first_step := run.step:
            output.say(f"resuming after step {first_step}")
        started = time.monotonic()
        train(run, checkpoints, options.checkpoint_seconds, termination)
        result = held_out_scores(run, test)
        if checkpoints:
            checkpoints.save_model()
    steps = {"steps": run.step, "bestStep": run.best and run.best.step, "resumedFromStep": first_step}
    output.result(result | steps | {"device": device, "seconds": round(time.monotonic() - started, 1)})


if __name__ == "__main__":
    main()
