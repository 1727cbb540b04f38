"""Choose a TensorFlow process's devices. Call these functions before TensorFlow has run anything."""

import tensorflow as tf

from sublet_workloads.common import devices


def choose(local_rank: int | None = None) -> str:
    """Use this rank's own GPU, all the GPUs if there is no rank, or else the CPU. Return a description of them."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        tf.config.threading.set_intra_op_parallelism_threads(devices.cpu_threads())
        return "cpu"
    if local_rank is not None:
        devices.require_gpu_for(local_rank, len(gpus))
        gpus = [gpus[local_rank]]
        tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)  # NCCL needs GPU memory too.
    return ", ".join(map(describe, gpus))


def describe(gpu: tf.config.PhysicalDevice) -> str:
    model = tf.config.experimental.get_device_details(gpu).get("device_name", "unknown model")
    return f"{gpu.name.removeprefix('/physical_device:')} ({model})"


def kind() -> str:
    return "cuda" if tf.config.get_visible_devices("GPU") else "cpu"
