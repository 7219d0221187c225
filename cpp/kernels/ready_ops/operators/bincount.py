"""torch.bincount, with a result whose length is from `least` to `most`."""

from typing import Any

import torch


def reference(values: torch.Tensor, least: int, most: int) -> torch.Tensor:
    if least > most or (values >= most).any():
        raise ValueError("The result would be longer than most.")
    return values.bincount(minlength=least)


def samples() -> list[dict[str, Any]]:
    return [{"values": torch.randint(9, (40,)), "least": 4, "most": 20}]


def fake(values: torch.Tensor, least: int, most: int) -> torch.Tensor:
    return values.new_empty(torch.library.get_ctx().new_dynamic_size(max=max(most, 2)))
