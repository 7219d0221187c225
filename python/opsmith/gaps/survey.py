"""List what a file lacks. PyTorch is imported only once the file looks usable."""

import os
from collections.abc import Iterable
from pathlib import Path

from opsmith.gaps.files import is_model, require_archive
from opsmith.gaps.results import Gap

Place = str | os.PathLike[str]


def find_gaps(
    file: Place,
    libraries: Iterable[Place] = (),
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
) -> tuple[Gap, ...]:
    """List the operators of a ``.pt2`` or ``.pte`` file that will lack a kernel.

    The model is not run. Operators that it calls may get defined in this process.

    :param libraries: Libraries whose kernels count as present.
    :param imports: Modules that define operators, or the classes of inputs. The current
        folder is searched too.
    :param trust: Load a ``.pt2`` file even if that runs code which it holds.
    :raises ModelError: A ``.pt2`` file is missing or damaged, could run code, or cannot be
        lowered at all.
    :raises ProgramError: Another file is not a whole program.
    """
    if is_model(file):
        require_archive(Path(file))
    from opsmith.gaps import calls, loading, remedies

    runtime = loading.Runtime(libraries, imports)
    if is_model(file):
        programs = runtime.load(Path(file), trust).values()
        made = [call for program in programs for call in calls.in_model(program)]
    else:
        made = calls.in_program(file, runtime)
    return tuple(remedies.gap_of(own, runtime) for own in calls.lacking(made, runtime))
