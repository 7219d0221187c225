"""Keep a job's pass with all that it read, and reuse it while that is unchanged."""
