"""opsmith bench"""

import json
from pathlib import Path
from typing import Any

import click

from opsmith.bench import Comparison, Part, Profile, Timing, bench_model
from opsmith.bench import bench as bench_project
from opsmith.cli import faults
from opsmith.cli.examples import Command
from opsmith.cli.options import DELEGATE, IMPORTS, LIBRARIES, TRUST, names_a_model
from opsmith.cli.status import FAULT, refusing_bad_input
from opsmith.project.description import DELEGATES

_MOST_PARTS = 10
_MOST_INSIDE = 4
_METHOD = "Medians of interleaved rounds, ± half the interquartile range."


@click.command(
    cls=Command,
    examples="""
    # Find where an exported model's time goes.
    opsmith bench model.pt2

    # Time a project's operators, and its model.
    opsmith bench my_op

    # Time one operator, and print the results as JSON.
    opsmith bench my_op --operator blend --json
    """,
)
@click.argument(
    "source", metavar="[DIR|MODEL.pt2]", default=".", type=click.Path(path_type=Path)
)
@click.option(
    "--operator", multiple=True, metavar="NAME", help="Time only this operator."
)
@click.option(
    "--model", "only_model", is_flag=True, help="Time only the project's whole model."
)
@LIBRARIES
@IMPORTS
@TRUST
@DELEGATE
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def bench(
    source: Path,
    operator: tuple[str, ...],
    only_model: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Rank a model's operators and partitions by time, or time a project.

    In a project, each operator runs beside its reference, and the model runs with the kernels
    and with the references. What gives wrong values is not timed, and the exit status is 1.
    """
    if operator and only_model:
        raise click.UsageError("Give --operator or --model, but not both.")
    if names_a_model(source, options):
        if operator:
            raise click.UsageError("--operator goes with a project.")
        _bench_model(source, as_json, **options)
        return
    with refusing_bad_input(as_json):
        show = None if as_json else _show
        benchmark = bench_project(
            source, operator=operator, on_comparison=show, only_model=only_model
        )
    if as_json:
        click.echo(json.dumps(benchmark.to_json(), indent=2))
    elif benchmark.report.ok:
        if benchmark.model:
            _show_model(benchmark.model)
        if benchmark.profile:
            _show_profile(benchmark.profile)
        click.echo(f"\n{_METHOD}")
    else:
        click.echo(benchmark.report)
    if not benchmark.report.ok:
        raise SystemExit(FAULT)


def _bench_model(
    file: Path,
    as_json: bool,
    libraries: tuple[Path, ...],
    imports: tuple[str, ...],
    trust: bool,
    delegate: str | None,
) -> None:
    with refusing_bad_input(as_json):
        benchmark = bench_model(
            file,
            libraries,
            imports,
            trust=trust,
            delegate=delegate or DELEGATES[0],
            on_step=faults.progress(),
        )
    verdict, profile = benchmark.verdict, benchmark.profile
    if as_json:
        click.echo(json.dumps(benchmark.to_json(), indent=2))
    elif profile:
        click.echo(
            f"{faults.about_ways_out(verdict)}One call: {_spelled(profile.whole)}"
        )
        _show_profile(profile)
    else:
        click.echo(faults.about_refusal(verdict, "timed", file, imports, trust))
    if not profile:
        raise SystemExit(FAULT)


def _show(comparison: Comparison) -> None:
    if comparison.mode == "eager":
        click.echo(
            f"\n{comparison.operator}, sample {comparison.sample}: {comparison.inputs}"
        )
        click.echo(f"{'':12}{'kernel':>17}{'reference':>17}{'speed-up':>10}")
    _show_row(comparison)


def _show_row(comparison: Comparison) -> None:
    timings = (comparison.kernel, comparison.reference)
    times = "".join(f"{_spelled(timing):>17}" for timing in timings)
    speedup = (
        f"{comparison.speedup:.2f}×"
        if comparison.speedup
        else "in noise" * all(timings)
    )
    click.echo(f"  {comparison.mode:10}{times}{speedup:>10}".rstrip())
    if comparison.note:
        click.echo(f"    {comparison.note}")


def _show_model(model: Comparison) -> None:
    click.echo(f"\nThe model: {model.inputs}")
    click.echo(f"{'':12}{'with kernels':>17}{'with references':>17}{'speed-up':>10}")
    _show_row(model)
    if not model.kernel or not model.reference:
        return
    if not model.speedup:
        click.echo("  Noise could explain any difference that your kernels make.")
    elif model.speedup < 1:
        click.echo(
            f"  Your kernel made the model slower: it takes {1 / model.speedup:.2f}× as long."
        )
    else:
        click.echo("  Your kernel made the model faster.")


def _show_profile(profile: Profile) -> None:
    click.echo(f"\n{'time':>9} {'share':>5} {'calls':>5}")
    shown, rest = profile.parts[:_MOST_PARTS], profile.parts[_MOST_PARTS:]
    for part in shown:
        click.echo(
            f"{_seconds(part.seconds):>9} {part.share:5.0%} {part.count:5}  {_name(part)}"
        )
        if part.places:
            more = f", and {len(part.places) - 1} more" * (len(part.places) > 1)
            click.echo(f"{'':25}{part.places[0]}{more}")
    if rest:
        seconds, share = sum(p.seconds for p in rest), sum(p.share for p in rest)
        count = sum(part.count for part in rest)
        click.echo(f"{_seconds(seconds):>9} {share:5.0%} {count:5}  all others")
    click.echo(f"\n{faults.rows(faults.delegation_rows(profile.delegation))}")


def _name(part: Part) -> str:
    if not part.inside:
        return part.name
    inside = [name.partition("::")[2] for name in part.inside]
    inside[_MOST_INSIDE:] = ["…"] * (len(inside) > _MOST_INSIDE)
    return f"{part.name}: {', '.join(inside)}"


def _seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def _spelled(timing: Timing | None) -> str:
    if not timing:
        return "not run"
    if not timing.is_steady:
        return "too noisy"
    spread = (timing.high - timing.low) / 2 / timing.median
    return f"{_seconds(timing.median)} ±{spread:4.0%}"
