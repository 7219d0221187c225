"""The side of a check that loads and runs the operator, in a process of its own."""
