"""Refuse a model that would run code of its own when PyTorch loads or traces it.

PyTorch unpickles parts of the archive, evaluates its sizes, and writes its names and guards
into Python that it executes. What is not known to be data is refused.
"""
