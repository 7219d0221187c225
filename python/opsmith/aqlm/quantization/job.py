"""The stages of one quantization. Each leaves its results in the workspace."""

import collections
import functools
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from opsmith.aqlm.hub import Scheme, write_checkpoint
from opsmith.aqlm.hub.embeddings import round_to_bytes_
from opsmith.aqlm.hub.merging import as_stored
from opsmith.aqlm.quantization.codebooks import generic_codebooks
from opsmith.aqlm.quantization.distillation import Distillation
from opsmith.aqlm.quantization.effort import Effort
from opsmith.aqlm.quantization.fisher import measure_fisher
from opsmith.aqlm.quantization.layer import LayerQuantizer
from opsmith.aqlm.quantization.original import Original
from opsmith.aqlm.quantization.progress import Progress, Stage
from opsmith.aqlm.quantization.remembering import remembered
from opsmith.aqlm.quantization.replica import Replica
from opsmith.aqlm.quantization.sampling import sample_windows
from opsmith.aqlm.quantization.survey import survey
from opsmith.aqlm.quantization.team import Team
from opsmith.aqlm.quantization.walk import Walk
from opsmith.aqlm.quantization.workspace import Workspace
from opsmith.system.digests import value_digest

# These are not trained on, and tell whether the training helped.
_CHECKING_WINDOWS = 4
_STEPS_A_SAVE = 8
# Windows differ much, so the divergence that is reported is a mean over these.
_RECENT_STEPS = 32


class Job:
    def __init__(
        self,
        original: Original,
        workspace: Workspace,
        team: Team,
        seed: int,
        device: torch.device,
        report: Callable[[Progress], None],
    ) -> None:
        self.original, self.workspace, self.team = original, workspace, team
        self.seed, self.device, self.report = seed, device, report
        # On the exporter's grid, so that the checkpoint and its .pte are one model.
        model = original.model
        tables = (model.get_input_embeddings(), model.get_output_embeddings())
        for table in {module.weight for module in tables}:
            round_to_bytes_(table)
        self.plans = team.lead(lambda: survey(original))

    def sample(
        self, name: str, tokenizer: Any, shape: tuple[int, int], writer: object
    ) -> Tensor:
        if saved := self._load(name):
            return saved["windows"]
        stage = Stage(self.report, "sampling", shape[0] * shape[1])
        sample = functools.partial(
            sample_windows,
            self.original,
            tokenizer,
            shape,
            self._generator(name),
            self.team,
            lambda share: stage.reach(round(share * shape[0] * shape[1])),
        )
        windows = remembered([writer, name, shape, self.seed], sample, self.team)
        self._save(name, {"windows": windows})
        return windows

    def quantize(self, windows: Tensor, scheme: Scheme, effort: Effort) -> None:
        """Leave every block's tensors in the workspace."""
        team, count = self.team, len(self.plans)
        start = team.agree(generic_codebooks(scheme, self._generator("codebooks")))
        mine = windows[team.rank :: team.size]
        quantizer = LayerQuantizer.starting_from(start, effort, team)
        walk = Walk.begin(self.original, mine, quantizer)

        done = 0
        while done < count and self._load(f"block-{done}"):
            done += 1
        is_guided = effort.tuning_windows > 0
        if is_guided and not all(self._load(f"fisher-{n}") for n in range(done, count)):
            self._measure(windows[::2])
        if 0 < done < count:
            stage = Stage(self.report, "resuming", done)
            for index in range(done):
                walk.replay(index, self._saved(f"block-{index}"))
                stage.reach(index + 1)
        stage = Stage(self.report, "quantizing", count, done)
        for index in range(done, count):
            fisher = self._saved(f"fisher-{index}") if is_guided else {}
            self._save(f"block-{index}", walk.work(index, self.plans[index], fisher))
            stage.reach(index + 1, error=walk.error())

    def tune(self, windows: Tensor) -> dict[str, Tensor]:
        """Return the tensors that distillation improved, by their names in the model."""
        order = torch.randperm(len(windows), generator=self._generator("tuning"))
        checking, windows = windows[order].tensor_split([_CHECKING_WINDOWS])
        state = self._load("tuning")
        done = int(state["done"]) if state else 0
        stage = Stage(self.report, "tuning", len(windows), done)
        blocks = (self._saved(f"block-{index}") for index in range(len(self.plans)))
        student = Replica(self.original, blocks, self.device)
        distillation = Distillation(self._teacher(), student, self.team)
        before = distillation.divergence(checking)
        if state:
            distillation.restore(state)
        recent: collections.deque[float] = collections.deque(maxlen=_RECENT_STEPS)
        steps = distillation.train(windows, done, before)
        for step, (done, loss) in enumerate(steps, 1):
            if step % _STEPS_A_SAVE == 0 or done == len(windows):
                self._save(
                    "tuning", distillation.state() | {"done": torch.tensor(done)}
                )
            recent.append(loss)
            stage.reach(done, divergence=statistics.fmean(recent))
        if not distillation.divergence(checking) < before:
            return {}
        return {name: t.detach().cpu() for name, t in distillation.tensors().items()}

    def write(
        self, folder: Path, source: Path, scheme: Scheme, tuned: Mapping[str, Tensor]
    ) -> None:
        """Only the leader calls this."""
        tensors = dict(self.original.outside_blocks())
        for index in range(len(self.plans)):
            block = self.workspace.require(f"block-{index}")
            named = {f"{self.original.prefix}.{index}.{k}": t for k, t in block.items()}
            for name in named.keys() & tuned.keys():
                named[name] = tuned[name].to(named[name].dtype)
            stored, stored_scheme = as_stored(named, scheme)
            tensors |= stored
        for name in self.original.outside_blocks().keys() & tuned.keys():
            tensors[name] = tuned[name]
        write_checkpoint(folder, source, tensors, stored_scheme)

    def _teacher(self) -> Replica:
        return Replica(self.original, self.original.block_tensors(), self.device)

    def _measure(self, windows: Tensor) -> None:
        stage = Stage(self.report, "measuring", len(windows))
        generator = self._generator("fisher")
        blocks = measure_fisher(
            self._teacher(), self.plans, windows, self.team, generator, stage.reach
        )
        for index, fisher in enumerate(blocks):
            self._save(f"fisher-{index}", fisher)

    def _saved(self, name: str) -> dict[str, Tensor]:
        return self.team.lead(lambda: self.workspace.require(name))

    def _generator(self, purpose: str) -> torch.Generator:
        """Each step has its own stream of numbers, so a resumed run draws the same."""
        return torch.Generator().manual_seed(
            int(value_digest([self.seed, purpose]), 16)
        )

    def _load(self, name: str) -> dict[str, Tensor] | None:
        return self.team.lead(lambda: self.workspace.load(name))

    def _save(self, name: str, tensors: dict[str, Tensor]) -> None:
        self.team.lead(lambda: self.workspace.save(name, tensors))
