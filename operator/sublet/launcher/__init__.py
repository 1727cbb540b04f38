"""The launcher: PID 1 of a worker's `trainer` container, in the user's own image.

It runs on whatever Python that image has, so it keeps to the standard library of Python 3.9 and to relative
imports. The operator uses only `gang` and `delivery`; `main` is where a worker starts.
"""
