"""Choosing where a TensorFlow process computes. Call these before TensorFlow has run anything."""

import tensorflow as tf

from sublet_workloads.common import devices


def choose(local_rank: int | None = None) -> str:
    """Take this rank's own GPU, or with no rank all the GPUs, or else the CPU. Returns what was taken, in words."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        tf.config.threading.set_intra_op_parallelism_threads(devices.cpu_threads())
        return "cpu"
    if local_rank is not None:
        devices.require_gpu_for(local_rank, len(gpus))
        gpus = [gpus[local_rank]]
        tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)  # NCCL needs room too
    return ", ".join(map(describe, gpus))


def describe(gpu: tf.config.PhysicalDevice) -> str:
    model = tf.config.experimental.get_device_details(gpu).get("device_name", "unknown model")
    return f"{gpu.name.removeprefix('/physical_device:')} ({model})"


def kind() -> str:
    return "cuda" if tf.config.get_visible_devices("GPU") else "cpu"
