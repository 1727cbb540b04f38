"""A sequence-to-sequence summariser with attention, which can copy words from the text.

It is a small pointer-generator network (See, Liu and Manning, 2017).
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from sublet_workloads.data.summary_pairs import END, PAD, START, SUMMARY_WORDS, TEXT_WORDS, UNKNOWN, Pair, Vocabulary
from sublet_workloads.tf import checkpoint

DROPOUT = 0.3
_BATCH = 256


class Summariser(tf.keras.Model):  # type: ignore[misc]
    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        layers = tf.keras.layers
        self.vocabulary, self.width = vocabulary, width
        self.embed = layers.Embedding(len(vocabulary), width)
        self.encoder = layers.Bidirectional(layers.GRU(width, return_sequences=True))
        self.bridge = layers.Dense(width, "tanh")
        self.decoder = layers.GRU(width, return_sequences=True, return_state=True)
        self.query = layers.Dense(2 * width)
        self.continuation = layers.Dense(1, bias_initializer=tf.keras.initializers.Constant(3))
        self.mix = layers.Dense(width, "tanh")
        self.generator = layers.Dense(len(vocabulary))
        self.switch = layers.Dense(1, "sigmoid")
        self.summed_loss(*vocabulary.encode([Pair("a", "a")]))  # The first call creates the weights.

    def encode(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return a vector for each word of each text, and the decoder's first state."""
        present = tf.not_equal(texts, PAD)
        memory = self.encoder(self._embedded(texts), mask=present)
        length = tf.reduce_sum(tf.cast(present, tf.float32), axis=1, keepdims=True)
        return memory, self.bridge(tf.reduce_sum(memory, axis=1) / tf.maximum(length, 1))

    def decode(
        self, previous: tf.Tensor, state: tf.Tensor, texts: tf.Tensor, memory: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return, after each previous word, the probabilities of generating each known word and of copying each word of
        the text. Together they add up to 1.

        The third value is the decoder's last state. A seed turns dropout on.
        """
        outputs, state = self.decoder(self._embedded(previous), initial_state=state)
        scores = tf.matmul(self.query(outputs), memory, transpose_b=True)
        # Bias attention towards the word that follows the previous word in the text. There are too few examples for the
        # model to learn that by itself.
        before = tf.pad(texts[:, :-1], [(0, 0), (1, 0)], constant_values=START)
        scores += self.continuation(outputs) * tf.cast(tf.equal(before[:, None], previous[:, :, None]), tf.float32)
        attention = tf.nn.softmax(tf.where(tf.equal(texts, PAD)[:, None], -1e9, scores))
        features = tf.concat([outputs, tf.matmul(attention, memory)], axis=-1)
        if seed is not None:
            features = tf.nn.experimental.stateless_dropout(features, DROPOUT, seed)
        generates = self.switch(features)
        return generates * tf.nn.softmax(self.generator(self.mix(features))), (1 - generates) * attention, state

    def summed_loss(self, texts: tf.Tensor, summaries: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Return the negative log-likelihood of all the summaries' words."""
        texts, summaries = tf.convert_to_tensor(texts), tf.convert_to_tensor(summaries)
        memory, state = self.encode(texts)
        previous = tf.pad(summaries[:, :-1], [(0, 0), (1, 0)], constant_values=START)
        generated, copied, _ = self.decode(previous, state, texts, memory, seed)
        matches = tf.cast(tf.equal(summaries[:, :, None], texts[:, None]), tf.float32)
        chance = tf.reduce_sum(generated * tf.one_hot(summaries, len(self.vocabulary)), axis=-1)
        chance += tf.reduce_sum(copied * matches, axis=-1)
        return -tf.reduce_sum(tf.math.log(chance + 1e-9) * tf.cast(tf.not_equal(summaries, PAD), tf.float32))

    def summarise(self, texts: Sequence[str]) -> list[str]:
        batches = (texts[first : first + _BATCH] for first in range(0, len(texts), _BATCH))
        return [summary for batch in batches for summary in self._greedy(batch)]

    def serialise(self) -> bytes:
        header = {"vocabulary": self.vocabulary.known, "width": self.width}
        return checkpoint.KerasState(self.trainable_variables).dump(header)

    def _greedy(self, texts: Sequence[str]) -> list[str]:
        """Decode greedily, but never repeat a pair of consecutive words."""
        encoded, _ = self.vocabulary.encode([Pair(text, "") for text in texts])
        memory, state = self.encode(tf.constant(encoded))
        rows, chosen = np.arange(len(texts))[:, None], np.full((len(texts), 1), START, np.int32)
        for _ in range(SUMMARY_WORDS):
            last = chosen[:, -1:]
            generated, copied, state = self.decode(tf.constant(last), state, tf.constant(encoded), memory)
            chances = np.pad(generated.numpy()[:, 0], [(0, 0), (0, TEXT_WORDS)])
            np.add.at(chances, (rows, encoded), copied.numpy()[:, 0])
            chances[rows, np.where(chosen[:, :-1] == last, chosen[:, 1:], PAD)] = 0
            chances[:, [PAD, UNKNOWN, START]] = 0
            following = np.where(last == END, END, chances.argmax(axis=1, keepdims=True))
            chosen = np.hstack([chosen, following.astype(np.int32)])
        return [self.vocabulary.decode(row[1:], text) for row, text in zip(chosen, texts, strict=True)]

    def _embedded(self, numbers: tf.Tensor) -> tf.Tensor:
        return self.embed(tf.where(numbers < len(self.vocabulary), numbers, UNKNOWN))


def load(path: str | Path) -> Summariser:
    """Load the model from a `model.npz` that tensorflow-textsum saved."""
    content = Path(path).read_bytes()
    header = checkpoint.read_header(content)
    model = Summariser(Vocabulary(header["vocabulary"]), header["width"])
    checkpoint.KerasState(model.trainable_variables).load(content)
    return model
