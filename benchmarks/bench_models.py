"""Time `opsmith inspect`, and the programs that `opsmith pack` writes, beside by_hand.py."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import by_hand
import psutil
import results
import torch
from executorch.runtime import Runtime
from torch import nn

from opsmith._upstream.log import silence_upstream
from opsmith.bench.timing import interleaved
from opsmith.pack import pack_model

INSPECT = [sys.executable, "-m", "opsmith", "inspect", "--json"]
BY_HAND = [sys.executable, by_hand.__file__]
WIDTH, TOKENS = 64, 16
FAULTY_NODES, ROUNDS = 250, 5
HEADING = ["Model", "`inspect`, seconds", "By hand, seconds", "Ratio"]

Row = list[str | results.Timed]

#: Each is put in the middle of a sound model.
FAULTS = {
    "a wrong value": ("aten::remainder.Scalar", lambda x: (4 * x).long() % 3 + x),
    "a missing kernel": ("aten::special_airy_ai", torch.special.airy_ai),
    "a refusal": (
        "aten::conv3d",
        lambda x: torch.conv3d(x[None, None], x[None, None, :, :1, :1])[0, 0],
    ),
}


class Layer(nn.Module):
    """Attention and a gated MLP, as in a Llama model."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width) for _ in range(2))
        self.down = nn.Linear(3 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norms[0](x)
        q, k, v = (
            each(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.norms[1](x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


class Apply(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


def stack(nodes: int, *middle: nn.Module) -> tuple[nn.Module, torch.Tensor]:
    """Narrow layers, until the exported graph has this many nodes."""
    x = torch.randn(1, TOKENS, WIDTH)
    each = len(torch.export.export(Layer(WIDTH, 4), (x,)).graph.nodes) - 2
    layers: list[nn.Module] = [Layer(WIDTH, 4) for _ in range(-(-nodes // each))]
    layers[len(layers) // 2 : len(layers) // 2] = middle
    return nn.Sequential(*layers), x


def convolutions() -> tuple[nn.Module, torch.Tensor]:
    """MobileNet's first version."""
    layers, width = [nn.Conv2d(3, 32, 3, 2, 1)], 32
    for wider in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if 64 < wider != width else 1
        for layer in (
            nn.Conv2d(width, width, 3, stride, 1, groups=width),
            nn.Conv2d(width, wider, 1),
        ):
            nn.init.kaiming_normal_(layer.weight)
            layers += [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU6()]
        width = wider
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)
    return nn.Sequential(*layers, *head), torch.randn(1, 3, 224, 224)


def in_int8(model: nn.Module, x: torch.Tensor) -> tuple[nn.Module, torch.Tensor]:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    observed = prepare_pt2e(
        torch.export.export(model.eval(), (x,)).module(),
        xnnpack.XNNPACKQuantizer().set_global(config),
    )
    observed(x)
    return convert_pt2e(observed), x


MODELS = {
    "A transformer layer": lambda: (Layer(576, 9), torch.randn(1, 64, 576)),
    "MobileNet": convolutions,
    "MobileNet in int8": lambda: in_int8(*convolutions()),
}


def saved(folder: Path, model: nn.Module, x: torch.Tensor) -> Path:
    if not isinstance(model, torch.fx.GraphModule):
        model.eval()
    torch.export.save(torch.export.export(model, (x,)), folder / "model.pt2")
    return folder / "model.pt2"


def cost(*command: object) -> tuple[float, float, str]:
    """Return the seconds, the peak megabytes of all its processes together, and the output."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        words = list(map(str, command))
        process = psutil.Popen(words, stdout=output, stderr=subprocess.DEVNULL)
        while True:
            try:
                process.wait(1)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, shared_bytes(process))
        seconds = time.perf_counter() - start
        output.seek(0)
        return seconds, peak / 1e6, output.read()


def shared_bytes(process: psutil.Process) -> int:
    try:
        family = [process, *process.children(recursive=True)]
        return sum(each.memory_full_info().pss for each in family)
    except psutil.Error:
        return 0


def compare(name: str, file: Path, delegate: str, culprit: str = "") -> Row:
    seconds, megabytes, report = cost(*INSPECT, file, "--delegate", delegate)
    named = [gap["operator"] for gap in json.loads(report)["gaps"]]
    assert named == [culprit] * bool(culprit), report
    peer_seconds, peer_megabytes, _ = cost(*BY_HAND, file, delegate)
    print(f"{name}: {megabytes:.0f} MB, and {peer_megabytes:.0f} by hand", flush=True)
    times = [results.Timed([each]) for each in (seconds, peer_seconds)]
    return [name, *times, results.ratio([seconds], [peer_seconds])]


def time_packed(name: str, file: Path) -> Row:
    out = file.parent / name
    pack_model(file, out)
    exported = torch.export.load(file)
    programs = [
        Runtime.get().load_program(data)
        for data in ((out / "model.pte").read_bytes(), by_hand.lowered(exported))
    ]
    methods = [program.load_method("forward") for program in programs]
    inputs = exported.example_inputs[0]
    calls = [lambda m=m: m.execute(inputs) for m in methods]
    rounds = [[timing.median for timing in interleaved(calls)] for _ in range(ROUNDS)]
    return [name, results.ratio(*zip(*rounds, strict=True))]


def main(parts: list[str], nodes: list[int], delegate: str, folder: Path) -> None:
    if "packed" in parts:
        rows = [time_packed(n, saved(folder, *make())) for n, make in MODELS.items()]
        heading = ["Model", "Packed time over that by hand"]
        results.save("packed", [heading, *rows], arguments="--parts packed")
    if "inspect" in parts:
        rows = [
            compare(name, saved(folder, *make()), "xnnpack")
            for name, make in MODELS.items()
        ]
        for name, (culprit, function) in FAULTS.items():
            file = saved(folder, *stack(FAULTY_NODES, Apply(function)))
            title = f"{FAULTY_NODES} nodes, with {name}"
            rows.append(compare(title, file, "xnnpack", culprit))
        results.save("inspect", [HEADING, *rows], arguments="--parts inspect")
    if "growth" in parts:
        rows = [
            compare(f"{count:,} nodes", saved(folder, *stack(count)), delegate)
            for count in nodes
        ]
        results.show([HEADING, *rows])


if __name__ == "__main__":
    every = ["packed", "inspect", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=every, default=every)
    parser.add_argument("--nodes", nargs="+", type=int, default=[250, 500, 1000])
    parser.add_argument(
        "--delegate", choices=["xnnpack", "none"], default="xnnpack", help="for growth"
    )
    warnings.simplefilter("ignore")
    silence_upstream()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        main(**vars(parser.parse_args()), folder=Path(name))
