"""Valid calls of the operator. Checks also vary their strides, sizes and dtypes."""

from typing import Any

import torch


def samples() -> list[dict[str, Any]]:
    # EDIT: give each argument, in the schema's order.
    return [
        {"x": torch.randn(4, 3), "y": torch.randn(4, 3), "alpha": 0.5},
        {"x": torch.randn(2, 3, 5, 7), "y": torch.randn(2, 3, 5, 7), "alpha": -1.5},
    ]
