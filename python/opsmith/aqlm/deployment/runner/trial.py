"""Run a lowered program as the runner will, and compare its logits with the model's."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opsmith import pte
from opsmith.aqlm.deployment.threads import one_torch_thread
from opsmith.aqlm.layer.linear import AQLMLinear
from opsmith.aqlm.layer.operator import load_executorch_kernels
from opsmith.errors import OpsmithError

_PROMPT, _STEPS = 20, 4
# Relative to the spread of the logits, by the dtype of the KV cache.
_TOLERANCES = {torch.float32: 0.005, torch.float16: 0.03}
# Fast kernels round at random, so two right runs differ about as one does from the exact.
_TIMES_THE_ROUNDING = 3
# A fast head gives only the likely tokens their logits, so only those are compared.
_LIKELIEST = 16


class Trial:
    """A prompt in one call, and then a few tokens that need the KV cache."""

    @torch.no_grad()
    def __init__(
        self, model: Any, context: int, precision: str, cache: torch.dtype
    ) -> None:
        load_executorch_kernels()
        generator, length = (
            torch.Generator().manual_seed(1),
            min(context, _PROMPT + _STEPS),
        )
        self._tokens = torch.randint(
            model.config.vocab_size, (1, length), generator=generator
        )
        self._ends = range(max(1, length - _STEPS), length + 1)
        self._is_screened = precision == "fast"
        self._wanted = self._logits(model, "exact")
        self._allowed = _TOLERANCES[cache]
        if self._is_screened:
            rounding = self._error(self._logits(model, precision))
            self._allowed += _TIMES_THE_ROUNDING * rounding

    @one_torch_thread()
    def require_same(self, program: Path) -> None:
        forward = pte.load(program)
        got = [
            forward(self._tokens[:, start:end], torch.tensor([start]))[0].clone()
            for start, end in zip([0, *self._ends], self._ends, strict=False)
        ]
        if not (error := self._error(torch.cat(got))) <= self._allowed:
            raise OpsmithError(
                f"The lowered program's logits differ from the model's by {error:.1%}, and "
                f"rounding explains {self._allowed:.1%}. Nothing was written."
            )

    def _logits(self, model: Any, precision: str) -> Tensor:
        for layer in model.modules():
            if isinstance(layer, AQLMLinear):
                layer.precision = precision
        out = model(self._tokens, use_cache=False, logits_to_keep=len(self._ends))
        logits: Tensor = out.logits[0].float()
        return logits

    def _error(self, logits: Tensor) -> float:
        spread = self._wanted - self._wanted.mean(dim=1, keepdim=True)
        errors = logits - self._wanted
        if self._is_screened:
            count = min(_LIKELIEST, logits.shape[1])
            likely = [each.topk(count).indices for each in (logits, self._wanted)]
            errors = errors.gather(1, torch.cat(likely, 1))
        return float((errors.square().mean() / spread.square().mean()).sqrt())
