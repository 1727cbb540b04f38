"""A line of Python to run ahead of a Jupyter server or a JupyterHub."""

# jsonschema imports this optional package if it can, and its grammar takes four fifths of a server's start-up time.
FAST_START = "import sys; sys.modules['rfc3987_syntax'] = None"
