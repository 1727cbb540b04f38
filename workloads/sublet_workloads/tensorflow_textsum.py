"""Train a text summariser under MirroredStrategy or, with several workers, MultiWorkerMirroredStrategy."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from rouge_score.rouge_scorer import RougeScorer

from sublet_workloads.common import output, training
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.checkpointing import Progress
from sublet_workloads.common.cli import new_parser, positive_number, whole_number
from sublet_workloads.common.distributed import Gang
from sublet_workloads.data import summary_pairs
from sublet_workloads.data.summary_pairs import PAD, Pair, Vocabulary
from sublet_workloads.textsum_model import Summariser
from sublet_workloads.tf import devices, distributed
from sublet_workloads.tf.checkpoint import KerasState
from sublet_workloads.tf.distributed import TensorFlowGang

ROUGE = ("rouge1", "rouge2", "rougeL")
SAMPLES = 2
SAMPLE_BYTES = 240  # This keeps the result within its size limit.


@dataclass(frozen=True)
class Options(training.Options):
    width: int
    vocabulary: int


def parse_options() -> Options:
    parser = new_parser("tensorflow-textsum", __doc__)
    training.add_options(parser, formats=summary_pairs.FORMATS, epochs=5)
    add = parser.add_argument
    add("--batch-size", type=whole_number(1), default=32, help="texts in a step, shared among all the replicas")
    add("--learning-rate", type=positive_number, default=0.01, help="Adam's learning rate at its peak")
    add("--width", type=whole_number(1, 4096), default=64, help="the size of word vectors and of each GRU's state")
    add("--vocabulary", type=whole_number(1), default=20_000, help="the most words to learn; others can be copied")
    return Options(**vars(parser.parse_args()))


def held_out_loss(model: Summariser, pairs: Sequence[Pair], gang: Gang) -> Callable[[], float]:
    """Return a function that measures the current mean loss for a summary word. Each worker scores its own share."""
    texts, summaries = model.vocabulary.encode(pairs)
    mine = np.arange(len(pairs))[gang.rank :: gang.size]
    batches = [mine[first : first + 256] for first in range(0, len(mine), 256)]
    summed_loss = tf.function(model.summed_loss, reduce_retracing=True)

    def measure() -> float:
        total = sum(float(summed_loss(texts[batch], summaries[batch])) for batch in batches)
        return gang.total(total) / int((summaries != PAD).sum())

    return measure


def train(
    model: Summariser,
    optimizer: tf.keras.optimizers.Optimizer,
    pairs: Sequence[Pair],
    options: Options,
    gang: TensorFlowGang,
    progress: Progress,
    evaluate: Callable[[], float],
) -> None:
    def replica_step(texts: tf.Tensor, summaries: tf.Tensor, words: tf.Tensor, seed: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            # The replicas' gradients are summed, which makes this the mean over the whole batch's words.
            loss = model.summed_loss(texts, summaries, seed) / words
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_variables))
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    take_step = tf.function(lambda shares: gang.strategy.run(replica_step, shares))
    texts, summaries = model.vocabulary.encode(pairs)
    replicas, steps_per_epoch = gang.strategy.num_replicas_in_sync, len(pairs) // options.batch_size
    steps = options.epochs * steps_per_epoch

    def share(replica: int) -> tuple[object, ...]:
        """Return a replica's inputs. They and dropout depend only on the seed and the step, so any step can resume."""
        epoch, position = divmod(progress.step, steps_per_epoch)
        order = np.random.default_rng([options.seed, epoch]).permutation(len(pairs))
        batch = order[position * options.batch_size : (position + 1) * options.batch_size]
        mine, words = batch[replica::replicas], np.float32((summaries[batch] != PAD).sum())
        return texts[mine], summaries[mine], words, np.array([options.seed, progress.step * replicas + replica])

    for step in range(progress.step, steps):
        optimizer.learning_rate.assign(options.learning_rate * training.schedule(step, steps))
        take_step(gang.per_replica(share))
        epoch, position = divmod(step + 1, steps_per_epoch)
        if position == 0:
            training.require_finite(loss := evaluate(), step + 1)
            if gang.is_leader:
                output.say(f"epoch {epoch} of {options.epochs}: held-out loss {loss:.4f}")
        progress.advance()


def rouge(summaries: Sequence[str], pairs: Sequence[Pair]) -> dict[str, float]:
    """Return the mean F1 scores, from 0 to 1."""
    scorer = RougeScorer(ROUGE, use_stemmer=True)
    scores = [scorer.score(pair.summary, summary) for summary, pair in zip(summaries, pairs, strict=True)]
    return {name: round(statistics.fmean(score[name].fmeasure for score in scores), 4) for name in ROUGE}


def quality(model: Summariser, pairs: Sequence[Pair]) -> dict[str, object]:
    summaries = model.summarise([pair.text for pair in pairs])
    samples = [
        {"model": output.shorten(summary, SAMPLE_BYTES), "reference": output.shorten(pair.summary, SAMPLE_BYTES)}
        for summary, pair in zip(summaries[:SAMPLES], pairs, strict=False)
    ]
    scores = {"model": rouge(summaries, pairs), "leadSentence": rouge([pair.lead for pair in pairs], pairs)}
    return {"rouge": scores, "samples": samples}


def main() -> None:
    options = parse_options()
    volume = Volume.from_environment()
    pairs, held_out = summary_pairs.load(options.data or summary_pairs.BUNDLED)
    device = devices.choose()
    gang = distributed.join()
    output.placement(gang.rank, gang.size, device)
    replicas = gang.strategy.num_replicas_in_sync
    if not replicas <= options.batch_size <= len(pairs):
        raise output.WorkloadError(
            f"--batch-size must be from {replicas} (one text for each replica) to {len(pairs)} (all of them)"
        )

    started = time.monotonic()
    tf.keras.utils.set_random_seed(options.seed)
    with gang.strategy.scope():
        model = Summariser(Vocabulary.of(pairs, options.vocabulary), options.width)
        optimizer = tf.keras.optimizers.Adam()
        optimizer.build(model.trainable_variables)
    evaluate = held_out_loss(model, held_out, gang)
    untrained = evaluate()
    state = KerasState([*model.trainable_variables, *optimizer.variables])
    progress = Progress(gang, volume, state, options.settings(), options.checkpoint_seconds)
    with progress.training():
        train(model, optimizer, pairs, options, gang, progress, evaluate)
    if volume and gang.is_leader:
        volume.write("model.npz", model.serialise())
    result = {
        "heldOutLoss": {"untrained": round(untrained, 4), "trained": round(evaluate(), 4)},
        "heldOutTexts": len(held_out),
        **(quality(model, held_out) if gang.is_leader else {}),
        "strategy": "MultiWorkerMirroredStrategy" if gang.size > 1 else "MirroredStrategy",
        "worldSize": gang.size,
        "replicas": replicas,
        "device": devices.kind(),
        **gang.compare(variable.numpy() for variable in model.trainable_variables),
        "resumedFromStep": progress.first_step,
        "seconds": round(time.monotonic() - started, 1),
    }
    if gang.is_leader:
        output.result(result)


if __name__ == "__main__":
    main()
