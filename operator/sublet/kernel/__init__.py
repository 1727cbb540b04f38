"""Code that is sent to users' kernels and runs there. It needs only IPython and Python 3.9 or later.

Start at `saver`, which writes a kernel's state, has a new process load and compare it, and repairs what differs.

The operator reads these files as text (see `sublet.jupyter.kernel_payload`), and calls their functions by strings
such as "saver.save". Search for those strings when you rename a file or a function. Each call unpacks the files again,
so nothing is installed in the user's image.
"""
