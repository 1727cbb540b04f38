"""Recipes and settings for state that lives in C, and for the frameworks' central objects.

Importing this package registers them. No library is imported unless the notebook has imported it.
"""

from . import databases, files, http, ipython, jax, numpy, other_libraries, pytorch, rapids, standard, tensorflow

__all__ = [
    "databases",
    "files",
    "http",
    "ipython",
    "jax",
    "numpy",
    "other_libraries",
    "pytorch",
    "rapids",
    "standard",
    "tensorflow",
]
