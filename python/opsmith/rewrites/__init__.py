"""Rewrite a model into operators that ExecuTorch runs rightly."""

from .applying import Needs, apply, needs
from .registry import register

__all__ = ["Needs", "apply", "needs", "register"]
