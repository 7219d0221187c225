"""What the names of operators show, with nothing run."""
