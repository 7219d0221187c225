"""Vary sizes, numbers, dtypes and values together, guided by the kernel itself."""
