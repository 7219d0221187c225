"""Turn a dense language model into an AQLM checkpoint."""
