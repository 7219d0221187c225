"""Decide whether a result is right."""
