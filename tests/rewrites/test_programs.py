"""Rewritten models, as the programs that ExecuTorch runs."""

import math
import random

import coverage_tables as tables
import pytest
import torch
from helpers import run_python
from saved_models import Function, exported
from scipy import stats
from torch import nn
from torch.export import Dim

from opsmith import pte, rewrites
from opsmith.model.attempt import Limits, attempt
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference
from opsmith.rewrites import probing
from opsmith.rewrites.registry import family_names, rewrites_in

pytestmark = pytest.mark.slow

ALONE = [name for name in family_names() if name != "kernels"]
LIMITS = Limits(1e-4, 300)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def right_program(model, *inputs, shapes=None):
    """It is tried at its least, its largest and some other sizes."""
    reference = Reference(exported(model, *inputs, shapes=shapes))
    done = attempt(reference, Recipe(rewrites=ALONE).lower, LIMITS)
    assert not done.failure, done.failure
    assert not shapes or len(done.trials) > 2
    return done.program


def test_complex_numbers_of_any_length_need_nothing_on_the_device():
    def model(self, audio, number):
        spectrum = torch.stft(audio, 16, 4, window=self.window, return_complex=True)
        masked = spectrum * self.mask / (1 + spectrum.abs())
        sound = torch.istft(masked, 16, 4, window=self.window)
        return sound, torch.fft.ifft(number * torch.polar(audio, audio)).conj()

    parts = {"window": torch.hann_window(16), "mask": torch.randn(9, 1) * (1 + 2j)}
    length = {1: Dim.DYNAMIC(min=24, max=99)}
    inputs = torch.randn(2, 40), torch.randn(2, 40, dtype=torch.complex64)
    program = right_program(Function(model, **parts), *inputs, shapes=(length, length))
    assert "float32" in str(program.method.inputs[1])
    assert "float32" in str(program.method.outputs[1])


def test_video_layers_go_to_xnnpack_for_any_number_of_frames():
    model = nn.Sequential(
        nn.Conv3d(2, 4, 3, padding=1),
        nn.MaxPool3d(2),
        nn.ConvTranspose3d(4, 2, 2, 2),
        nn.AvgPool3d((2, 1, 2)),
    )
    shapes = ({2: Dim.DYNAMIC(min=4, max=11)},)
    program = right_program(model.eval(), torch.randn(1, 2, 6, 4, 4), shapes=shapes)
    assert not [name for name in program.method.operators if "convolution" in name]


def test_statistics_for_any_length_with_nan_and_with_nothing_found():
    def model(_, x, whole):
        return (
            *x.median(1),
            *x.cummax(1),
            x.cumprod(1),
            x.histc(4, -1, 1),
            torch.bucketize(x, torch.arange(3.0)),
            whole.unique(return_counts=True),
            (whole % 3).bincount(),
            torch.nonzero(x > 9, as_tuple=True),
        )

    x, length = torch.randn(2, 5), Dim("length", min=2, max=8)
    x[0, 2] = math.nan
    shapes = ({1: length}, {0: length})
    right_program(Function(model), x, torch.tensor([-4, 7, 7, 0, -4]), shapes=shapes)


def test_a_seed_repeats_its_numbers_and_they_have_their_distributions():
    def model(_, weights, x):
        return (
            torch.multinomial(weights, 3000, replacement=True),
            torch.multinomial(weights, 3),
            torch.randint(-2, 5, x.shape),
            torch.normal(x, 2),
            x.clone().exponential_(3),
        )

    weights = torch.zeros(1100)
    weights[[5, 700, 1099]] = torch.tensor([1.0, 2, 5])
    inputs = weights, torch.ones(3000)
    whole = exported(Function(model), *inputs)
    data = Recipe(rewrites=ALONE, seed=1).lower(whole).buffer
    program = pte.load(data)
    first, second = ([r.clone() for r in program(*inputs)] for _ in range(2))
    torch.testing.assert_close(list(pte.load(data)(*inputs)), first, rtol=0, atol=0)
    assert not torch.equal(first[0], second[0])
    drawn, distinct, integers, normal, exponential = first
    assert sorted(distinct.tolist()) == drawn.unique().tolist() == [5, 700, 1099]
    tests = [
        stats.chisquare(drawn.unique(return_counts=True)[1], [375, 750, 1875]),
        stats.chisquare((integers + 2).bincount(minlength=7)),
        stats.kstest(normal, "norm", (1, 2)),
        stats.kstest(exponential, "expon", (0, 1 / 3)),
        stats.pearsonr(normal, second[3]),
    ]
    assert min(test.pvalue for test in tests) > 1e-3
    other = rewrites.apply(whole, seed=2).module()(*inputs)
    assert not torch.equal(other[0], drawn)


def test_only_the_affected_calls_change_and_the_model_does_not():
    def model(self, x):
        return self.layer(x % 3).long() % 3, x.exp2(), x.erfinv()

    whole = exported(Function(model, layer=nn.Linear(2, 2)), torch.rand(2))
    before = str(whole), list(whole.state_dict)
    graph = str(rewrites.apply(whole, keep=["aten::erfinv"]).graph)
    assert graph.count("aten.remainder") == graph.count("aten.linear") == 1
    assert "aten.erfinv" in graph and "aten.exp2" not in graph
    assert (str(whole), list(whole.state_dict)) == before
    sound = exported(nn.Linear(2, 2), torch.rand(2))
    assert rewrites.apply(sound) is sound


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_in_16_bits_are_right_for_larger_values_than_the_examples(dtype):
    def model(self, x):
        pooled = nn.functional.avg_pool2d(x, 64), nn.functional.avg_pool1d(x[0], 64)
        return (
            *pooled,
            *(norm(x) for norm in self.norms),
            (x / 256).flatten(2).cumsum(2),
        )

    norms = nn.ModuleList(
        [
            nn.LayerNorm([64, 64]),
            nn.InstanceNorm2d(4, affine=True),
            nn.BatchNorm2d(4, track_running_stats=False),
        ]
    )
    module = Function(model, norms=norms).to(dtype)
    example, pixels = torch.zeros(1, 4, 64, 64), 255 * torch.rand(1, 4, 64, 64)
    program = Recipe(rewrites=ALONE).lower(exported(module, example.to(dtype)))
    pixels, step = pixels.to(dtype), 2 * torch.finfo(dtype).eps
    actual = pte.load(program.buffer)(pixels)
    torch.testing.assert_close(actual, module(pixels), rtol=step, atol=step)


@pytest.mark.parametrize(
    ("dtype", "delegate"), [(torch.float16, "none"), (torch.bfloat16, "xnnpack")]
)
def test_layers_in_16_bits_that_no_delegate_takes_sum_in_float32(dtype, delegate):
    def model(self, image):
        rows = self.linear(image.flatten(1))
        return rows, self.conv(image), self.transposed(image)

    module = Function(
        model,
        linear=nn.Linear(4096, 2),
        conv=nn.Conv2d(256, 2, 3, bias=False),
        transposed=nn.ConvTranspose2d(256, 2, 3),
    ).requires_grad_(False)
    for weight in module.parameters():
        weight.uniform_()
    example, image = torch.zeros(2, 256, 4, 4), torch.rand(3, 256, 4, 4).to(dtype)
    shapes = ({0: Dim("batch", max=4)},)
    traced = exported(module.to(dtype), example.to(dtype), shapes=shapes)
    actual = pte.load(Recipe(delegate).lower(traced).buffer)(image)
    exact = [result.to(dtype) for result in module.double()(image.double())]
    torch.testing.assert_close(actual, exact, rtol=torch.finfo(dtype).eps, atol=0)


def test_channels_last_inputs_are_right_without_a_delegate():
    image = torch.randn(1, 3, 4, 5).to(memory_format=torch.channels_last)
    model = Function(
        lambda _, x: (torch.layer_norm(x, [5]), torch.cat([x, x], 1).flip(1))
    )
    lower = Recipe("none", rewrites=["layouts"]).lower
    assert not attempt(Reference(exported(model, image)), lower, LIMITS).failure


@pytest.mark.skipif(
    probing.installed_release() != probing.SEEN_IN,
    reason="in another release, each fault is probed before its workaround is used",
)
def test_each_workaround_still_has_its_fault():
    faults = {each.fault: each.name for each in rewrites_in(None) if each.fault}
    assert [name for fault, name in faults.items() if not probing.shows(fault)] == []


def test_a_workaround_is_off_with_a_release_that_needs_none():
    output = run_python("""
        import executorch.exir, torch
        from opsmith import rewrites
        from opsmith.rewrites import probing

        probing.installed_release = lambda: "9.0"

        @rewrites.register(torch.ops.aten.sin, fault=lambda: (torch.sin, torch.ones(2)))
        def sine(x):
            return (x - torch.pi / 2).cos()

        class Model(torch.nn.Module):
            def forward(self, x):
                return (x % 3).sin()

        exported = torch.export.export(Model(), (torch.arange(3),))
        print(list(rewrites.needs(exported).rewrites))
    """)
    assert output.strip() == "['aten::remainder.Scalar']"


def test_the_latest_definitions_count_when_cells_run_again():
    output = run_python("""
        import executorch.exir, torch
        from opsmith import rewrites

        class Model(torch.nn.Module):
            def forward(self, x):
                return scale(x)

        for factor in (2, 3, 4):
            if factor != 3:
                @torch.library.custom_op("cells::scale", mutates_args=())
                def scale(x: torch.Tensor) -> torch.Tensor:
                    return x.clone()

                scale.register_fake(torch.empty_like)
                exported = torch.export.export(Model(), (torch.ones(1),))

            @rewrites.register(torch.ops.cells.scale.default)
            def scaled(x, factor=factor):
                return x * factor

            print(rewrites.apply(exported).module()(torch.ones(1)).item())
    """)
    assert output.split() == ["2.0", "3.0", "4.0"]


def test_a_seeded_part_of_the_coverage_page_is_still_true():
    cells = {
        (name, dtype): way
        for name, row in tables.OPERATORS.read().items()
        for dtype, way in zip(tables.DTYPES, row, strict=True)
    }
    counts = {tables.AS_IT_IS: 2, tables.REWRITE: 6, tables.KERNEL: 2}
    chosen = [
        cell
        for way, count in counts.items()
        for cell in random.Random(0).sample(
            [c for c in cells if cells[c] == way], count
        )
    ]
    code = f"""
        import bench_coverage as bench
        print(list(bench.ways_of({chosen}, 0, bench.with_ready_kernels())))
    """
    output = run_python(code, cwd=tables.__file__.rpartition("/")[0])
    assert output.splitlines()[-1] == str([cells[cell] for cell in chosen])


def test_a_result_may_be_a_clone_of_another():
    """As where a model returns its attention weights, after a dropout that is off."""

    def model(_, x):
        weights, other = x.softmax(1), x.sigmoid()
        copy = weights.clone()
        return weights, copy, copy.relu(), other.clone(), other.clone().clone()

    program = right_program(Function(model), torch.randn(2, 3))
    assert not [name for name in program.method.operators if "clone" not in name]
