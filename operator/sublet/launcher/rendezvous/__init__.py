"""The store through which Horovod's ranks find each other, and the checks that keep other pods out of it."""
