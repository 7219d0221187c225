"""`opsmith new --for`: a project for the kernels that a model lacks."""
