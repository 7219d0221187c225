"""An entry of the registry: all that the delegate knows about one operator."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from opsmith.delegate.layouts import Layout

#: A node's arguments by their names in the schema, with the defaults filled in.
Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Prepack:
    """How an operator rearranges one of its own weights, once, at export."""

    #: Takes the node's arguments, in which constants hold their data, and returns
    #: the tensor that the shader will find in a contiguous buffer.
    pack: Callable[[Arguments], torch.Tensor]
    #: The dtype of that tensor, if it is not the node's.
    dtype: torch.dtype | None = None


@dataclass(frozen=True, kw_only=True)
class Features:
    """What an operator's shader can do, and what it has to be given."""

    #: The GLSL file. It is compiled for each dtype in each layout.
    shader: str | os.PathLike[str]
    #: The arguments that it reads as tensors; at most five.
    inputs: Sequence[str] = ("self",)
    #: The dtypes that it handles. A node's result and inputs must share one of them.
    dtypes: Sequence[torch.dtype] = (torch.float32,)
    #: The layouts that it handles, best first. The result and inputs share one.
    layouts: Sequence[Layout] = (Layout.BUFFER,)
    #: Whether it is right for sizes that are known only at run time.
    resizes: bool = False
    #: The inputs that it packs in its own way. They must be constants.
    prepacks: Mapping[str, Prepack] = field(default_factory=dict)
    #: Takes a node's arguments, and returns a reason to leave it on the CPU or ``None``.
    check: Callable[[Arguments], str | None] | None = None
    #: The arguments that it reads as numbers of the node's dtype.
    scalars: Sequence[str] = ()
    #: Integers for it, each computed from a node's arguments at export.
    integers: Mapping[str, Callable[[Arguments], int]] = field(default_factory=dict)
    #: Preprocessor macros, with which one file serves several operators.
    defines: Mapping[str, str] = field(default_factory=dict)
