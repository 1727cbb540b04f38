"""Convolutional networks in Keras. They take batches of height x width x channels, and return logits."""

import tensorflow as tf


def small_cnn(shape: tuple[int, int, int], classes: int) -> tf.keras.Model:
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input(shape),
            layers.Conv2D(16, 5, strides=2, padding="same", activation="relu"),
            layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
            layers.Conv2D(64, 3, strides=2, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dense(classes),
        ]
    )


def resnet50(shape: tuple[int, int, int], classes: int) -> tf.keras.Model:
    return tf.keras.applications.ResNet50(weights=None, input_shape=shape, classes=classes, classifier_activation=None)
