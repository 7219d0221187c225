"""A module for each family of rewrites. None imports another."""
