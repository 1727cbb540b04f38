"""Finds out whether a notebook is in use. A new sign of use is one function in `signs_of_use.py`."""
