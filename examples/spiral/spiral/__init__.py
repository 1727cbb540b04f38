"""A small project that learns to tell two spirals apart. The tutorial runs it."""
