"""Pack an exported model, for which no kernel has to be written."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from opsmith.model.files import Request, is_model, require_archive
from opsmith.model.results import Verdict
from opsmith.model.worker import in_worker
from opsmith.pack.contents import copied, model_files, model_frame
from opsmith.pack.packing import (
    PackError,
    Place,
    kept_needs,
    pack,
    scratch_folder,
    write_once_proven,
)
from opsmith.project import names
from opsmith.project.description import DELEGATES
from opsmith.scaffold import ScaffoldError
from opsmith.scaffold.files import require_empty
from opsmith.system.paths import cpp_dir


@dataclass(frozen=True)
class PackedModel:
    """What :func:`pack_model` did."""

    #: The model's faults. If a folder was written, it has the way out of each.
    verdict: Verdict
    #: The CMake target that an app links.
    target: str
    #: Paths in the folder. There is none if a fault has no way out that can be applied.
    files: tuple[str, ...] = ()


def pack_model(
    model: Place,
    out: Place,
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
    delegate: str = DELEGATES[0],
    timeout: float | None = None,
    seed: int | None = None,
    on_step: Callable[[str], None] = lambda _: None,
) -> PackedModel:
    """Inspect a model, apply the ways out, and write ``out``, whole or not at all.

    The options are those of :func:`~opsmith.gaps.inspect_model`.

    :param out: A folder that is new or empty.
    :param seed: Makes the program draw the same random numbers after each loading.
    :raises PackError: ``out`` is unusable, or the folder fails its self-test.
    :raises ModelError: The file is missing or damaged or could run code, or the model fails.
    """
    if not is_model(model):
        require_archive(Path(model))
    request = Request.of(model, (), imports, trust, delegate, False, timeout, seed)
    try:
        return _pack(request, Path(out).expanduser(), on_step)
    except ScaffoldError as error:
        raise PackError(str(error)) from None


def _pack(request: Request, out: Path, on_step: Callable[[str], None]) -> PackedModel:
    require_empty(out)
    package = names.package_after(request.file.stem)
    with scratch_folder() as name:
        kept, project = Path(name, "kept"), Path(name, package)
        verdict: Verdict = in_worker(
            "opsmith.pack.preparing:prepare", request, kept, project, on_step=on_step
        )
        if verdict.command != "pack":
            return PackedModel(verdict, f"{package}::kernels")
        if project.exists():
            return _pack_project(verdict, project, out, request.timeout, on_step)
        frame = model_frame(package, kept_needs(kept))
        files = copied(cpp_dir("common"), "kernels/", "cmake")
        files |= model_files(frame, kept)
        on_step("Building the folder's self-test")
        written = write_once_proven(frame, files, out, request.timeout)
    return PackedModel(verdict, f"{package}::kernels", written)


def _pack_project(
    verdict: Verdict,
    project: Path,
    out: Path,
    timeout: float | None,
    on_step: Callable[[str], None],
) -> PackedModel:
    on_step("Building the ready kernels")
    packed = pack(project, out, timeout=timeout, on_step=on_step)
    if not packed.report.ok:
        raise PackError(
            f"The model fails with the ready kernels, so nothing was written.\n{packed.report}"
        )
    figures = {
        "delegation": packed.delegation,
        "signal_to_noise": packed.signal_to_noise,
    }
    verdict = dataclasses.replace(verdict, **figures)  # type: ignore[arg-type]
    return PackedModel(verdict, packed.target, packed.files)
