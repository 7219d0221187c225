"""Train all that is continuous in a quantized model to predict as the original does.

The loss is the KL divergence of the student's next token from the teacher's.
"""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from opsmith.aqlm.hub.families import norm_offset
from opsmith.aqlm.quantization.replica import CodedLinear, Replica
from opsmith.aqlm.quantization.team import Team

# Adam's rate over the root of the first divergence: a closer model needs smaller steps.
# Codebooks have unit size, and scales and norms move by factors.
_RATE, _LARGEST_RATE = 6e-3, 6e-3
_WARMING_STEPS = 8
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Distillation:
    def __init__(self, teacher: Replica, student: Replica, team: Team) -> None:
        self._teacher, self._student, self._team = teacher, student, team
        #: By the name of what each changes. Codebooks that are shared stay so.
        self._trained: dict[str, Tensor] = {}
        #: A gain's first value, and what its module adds to it.
        self._gains: dict[str, tuple[Tensor, float]] = {}
        shared: dict[tuple[str, bytes], Tensor] = {}
        for name, module in student.model.named_modules():
            if isinstance(module, CodedLinear):
                key = (
                    name.rpartition(".")[0],
                    module.codebooks.cpu().numpy().tobytes(),
                )
                codebooks = shared.setdefault(key, module.codebooks.clone())
                self._trained[f"{name}.codebooks"] = codebooks
                self._gains[f"{name}.scales"] = (module.scales, 0.0)
            elif (offset := norm_offset(module)) is not None:
                self._gains[f"{name}.weight"] = (module.weight.data + offset, offset)
        self._trained |= {n: torch.zeros_like(g) for n, (g, _) in self._gains.items()}
        self._parameters = [
            p.requires_grad_() for p in dict.fromkeys(self._trained.values())
        ]
        self._optimizer = torch.optim.Adam(
            self._parameters, betas=(0.9, 0.95), eps=1e-15, foreach=True
        )

    def tensors(self) -> dict[str, Tensor]:
        """Return the trained tensors, under their names in the model."""
        return self._trained | {
            name: first * self._trained[name].exp() - offset
            for name, (first, offset) in self._gains.items()
        }

    def divergence(self, windows: Tensor) -> float:
        """Return the mean over tokens, in nats."""
        total = torch.zeros(())
        for ids in windows[self._team.rank :: self._team.size]:
            total += self._loss(ids).cpu()
        return float(self._team.sum_(total)) / len(windows)

    def train(
        self, windows: Tensor, done: int, first_divergence: float
    ) -> Iterator[tuple[int, float]]:
        """Go on after ``done`` windows. Yield how many are done, and their divergence.

        In a step, each member of the team takes one window.
        """
        team = self._team
        peak = min(_RATE * math.sqrt(max(first_divergence, 0)), _LARGEST_RATE)
        for first in range(done, len(windows), team.size):
            batch = windows[first : first + team.size]
            warmth = min(1, (first / team.size + 1) / _WARMING_STEPS)
            rate = peak * math.sqrt(team.size) * warmth * (1 - first / len(windows))
            self._optimizer.param_groups[0]["lr"] = rate
            self._optimizer.zero_grad()
            loss = torch.zeros(())
            if team.rank < len(batch):
                with torch.enable_grad():
                    loss = self._loss(batch[team.rank])
                    loss.backward()
            self._share_gradients()
            self._optimizer.step()
            total = team.sum_(loss.detach().cpu())
            yield first + len(batch), float(total) / len(batch)

    def state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for number, parameter in enumerate(self._parameters):
            moments = self._optimizer.state[parameter] | {"value": parameter}
            state |= {f"{number}.{key}": t.detach().cpu() for key, t in moments.items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        saved = self._optimizer.state_dict()
        for number, parameter in enumerate(self._parameters):
            parameter.copy_(state[f"{number}.value"])
            saved["state"][number] = {key: state[f"{number}.{key}"] for key in _MOMENTS}
        self._optimizer.load_state_dict(saved)

    def _loss(self, ids: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self._teacher(ids)
        tensors = {f"model.{name}": tensor for name, tensor in self.tensors().items()}
        found = torch.func.functional_call(
            self._student, tensors, ids, tie_weights=False
        )
        return torch.nn.functional.kl_div(
            found, wanted, reduction="batchmean", log_target=True
        )

    def _share_gradients(self) -> None:
        parameters = self._parameters
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        total = self._team.sum_(torch.cat([part.flatten() for part in parts]).cpu())
        # One odd window would otherwise hold Adam's steps small for many more.
        total = (total / total.norm()).nan_to_num(0, 0, 0).to(parts[0].device)
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, part in zip(parameters, total.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
