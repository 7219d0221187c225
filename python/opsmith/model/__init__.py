"""A whole model: load it, lower it, run it, compare it, and find what is at fault."""
