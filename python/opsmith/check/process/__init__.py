"""The processes that run a check's jobs, from both sides."""
