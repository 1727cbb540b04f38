"""The launcher, which runs as PID 1 of a worker's `trainer` container, in the user's own image.

It runs on whatever Python that image has, so it uses only the standard library of Python 3.9, and relative imports. A
worker starts at `boot`, which calls `main`. `delivery` is the operator's side. The client and `sublet.storage`
share the code in `keeping`.
"""
