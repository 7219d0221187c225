"""Check a project, gather its folder, prove that the folder builds alone, and write it."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from opsmith.build import BuildError, build_project
from opsmith.check import Checker, Report, Stage
from opsmith.check.report import PASSED
from opsmith.errors import OpsmithError
from opsmith.model.results import Delegation, SignalToNoise
from opsmith.pack.contents import kernel_sources, model_files, model_frame
from opsmith.pack.rendering import Frame
from opsmith.project.description import Project
from opsmith.project.reading import read_project
from opsmith.scaffold import ScaffoldError
from opsmith.scaffold.files import require_empty, write_new
from opsmith.system.paths import cache_dir
from opsmith.system.transaction import Content, write_files

Place = str | os.PathLike[str]


class PackError(OpsmithError):
    """The project cannot be packed, or the folder cannot be written."""


@dataclass(frozen=True)
class Packed:
    """What :func:`pack` did."""

    #: The check that came first. If it failed, nothing was written.
    report: Report
    #: The CMake target that keeps the kernels linked.
    target: str
    #: Paths in the folder.
    files: tuple[str, ...] = ()
    #: How much of the packed program is delegated.
    delegation: Delegation | None = None
    #: How close it is to PyTorch's model, if that is quantized.
    signal_to_noise: SignalToNoise | None = None


def pack(
    project: Place,
    out: Place,
    *,
    on_stage: Callable[[Stage], None] | None = None,
    timeout: float | None = None,
    on_step: Callable[[str], None] = lambda _: None,
) -> Packed:
    """Check a project, and if it passes write ``out``, whole or not at all.

    :param out: A folder that is new or empty.
    :param on_stage: Hears of each stage of the check as it ends.
    :param timeout: As :func:`~opsmith.check.check` takes it.
    :param on_step: Hears of all progress, in words.
    :raises PackError: ``out`` is unusable, or the project has no model or does not stand alone.
    :raises DescriptionError: The description is missing or unusable.
    """

    def announce(stage: Stage) -> None:
        if on_stage:
            on_stage(stage)
        if stage.status == PASSED and not stage.reused:
            on_step(
                f"Passed {stage.name}" + f" ({stage.operator})" * bool(stage.operator)
            )

    try:
        return _pack(
            read_project(project), Path(out).expanduser(), announce, timeout, on_step
        )
    except ScaffoldError as error:
        raise PackError(str(error)) from None


def _pack(
    project: Project,
    out: Path,
    on_stage: Callable[[Stage], None],
    timeout: float | None,
    on_step: Callable[[str], None],
) -> Packed:
    require_empty(out)
    description = project.shared
    package = str(description.module)
    target = f"{package}::kernels"
    if f"{package}_executorch" not in description.executorch:
        raise PackError(
            "Only a project from `opsmith new` has the targets that an app links."
        )
    if project.is_outdated:
        command = shlex.join(["opsmith", "sync", str(project.file)])
        raise PackError(f"The project has an earlier format. Run `{command}` first.")
    if not description.model:
        raise PackError(
            f"There is nothing to pack: the project has no {package}/model.py."
        )
    with scratch_folder() as name, Checker() as checker:
        kept = Path(name, "kept")
        kept.mkdir()
        report = checker.check(
            project.file, on_stage=on_stage, keep_model=kept, timeout=timeout
        )
        if not report.ok:
            return Packed(report, target)
        if not (kept / "needs.json").is_file():
            raise PackError(
                "There is nothing to pack: ExecuTorch can express no operator."
            )
        needs = kept_needs(kept)
        frame = model_frame(package, needs, description.options)
        files = kernel_sources(description, checker.sources)
        files |= model_files(frame, kept)
        _require_no_local_path(files | frame.build_files, project.folder)
        on_step("Building the folder's self-test")
        names = write_once_proven(frame, files, out, timeout)
    splits, noise = tuple(needs["delegation"]["splits"]), needs.get("signal_to_noise")
    delegation = Delegation(**needs["delegation"] | {"splits": splits})
    return Packed(report, target, names, delegation, noise and SignalToNoise(**noise))


def kept_needs(kept: Path) -> dict[str, Any]:
    needs: dict[str, Any] = json.loads((kept / "needs.json").read_text())
    if "error" in needs:
        raise PackError(f"The self-test cannot hold the model's call: {needs['error']}")
    return needs


def write_once_proven(
    frame: Frame, files: dict[str, Content], out: Path, timeout: float | None = None
) -> tuple[str, ...]:
    """Add the frame's files to these, and return the names of all."""
    files = files | frame.build_files
    # Always at one path, so that each pack does not leave a build tree of its own.
    trial = cache_dir() / "packing" / frame.package
    with FileLock(trial.with_suffix(".lock")):
        try:
            shutil.rmtree(trial, ignore_errors=True)
            write_files(files, trial)
            self_test = _require_self_test(trial, frame.package, timeout)
            sizes = (file.stat().st_size for file in (self_test, trial / "model.pte"))
            files["README.md"] = frame.readme(*sizes)
        finally:
            shutil.rmtree(trial, ignore_errors=True)
    write_new(out.resolve(), files)
    return tuple(sorted(files))


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """In the cache, since /tmp may be too small for a model."""
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="pack-", dir=cache_dir())
    except OSError as error:
        raise PackError(
            f"Cannot write to the cache ({error}); set OPSMITH_CACHE to another folder."
        ) from None


def _require_no_local_path(files: dict[str, Content], folder: Path) -> None:
    for name, content in files.items():
        if not name.endswith((".pte", ".bin")):
            data = content.read_bytes() if isinstance(content, Path) else content
            text = data if isinstance(data, str) else data.decode(errors="replace")
            for local in (folder, Path.home()):
                if len(local.parts) > 1 and f"{local}/" in text:
                    raise PackError(
                        f"{name.removeprefix('kernels/')} names {local}, which the app "
                        "team's machines do not have. Use a path relative to the project."
                    )


def _require_self_test(folder: Path, package: str, timeout: float | None) -> Path:
    program = f"{package}_selftest"
    try:
        built = build_project(folder, targets=[program])
    except BuildError as error:
        raise PackError(
            "The kernels do not build away from the project. Move what they need into it.\n"
            + str(error).replace(f"{folder}/kernels/", "")
        ) from None
    try:
        result = subprocess.run(
            [built.path(program), folder],
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise PackError(
            f"The folder's self-test took more than {timeout:g} s. If the model is only "
            "slow, raise --timeout."
        ) from None
    if result.returncode:
        raise PackError(
            f"The packed folder fails its self-test.\n{result.stdout}{result.stderr}"
        )
    return built.path(program)
