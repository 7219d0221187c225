"""Inspect a file. PyTorch is imported only once the file looks usable."""

import os
from collections.abc import Callable, Iterable

from opsmith.model.files import Request
from opsmith.model.results import Gap, Verdict
from opsmith.model.worker import in_worker

Place = str | os.PathLike[str]


def inspect_model(
    file: Place,
    libraries: Iterable[Place] = (),
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
    delegate: str = "xnnpack",
    quick: bool = False,
    timeout: float | None = None,
    on_step: Callable[[str], None] | None = None,
) -> Verdict:
    """Do what ``opsmith inspect`` does, in a new process. See :func:`find_gaps`.

    :param on_step: Hears of each step as it begins.
    """
    request = Request.of(file, libraries, imports, trust, delegate, quick, timeout)
    verdict: Verdict = in_worker("opsmith.gaps.judging:judge", request, on_step=on_step)
    return verdict


def find_gaps(
    file: Place,
    libraries: Iterable[Place] = (),
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
    delegate: str = "xnnpack",
    quick: bool = False,
    timeout: float | None = None,
) -> tuple[Gap, ...]:
    """List every fault that ``opsmith inspect`` finds in a ``.pt2`` or ``.pte`` file.

    The work is done in a fork of this process, so its operators and kernels count too.

    :param libraries: Libraries whose kernels count as present.
    :param imports: Modules that define operators, or the classes of inputs. The current
        folder is searched too.
    :param trust: Load a ``.pt2`` file even if that runs code which it holds.
    :param delegate: ``"xnnpack"``, or ``"none"`` for the portable kernels alone.
    :param quick: Compare operators' names, and run nothing.
    :param timeout: Seconds for each lowering and each run. The default grows with the model.
    :raises ModelError: A ``.pt2`` file is missing or damaged, could run code, fails in
        PyTorch, or is too large for the memory.
    :raises ProgramError: Another file is not a whole program.
    """
    request = Request.of(file, libraries, imports, trust, delegate, quick, timeout)
    from opsmith.gaps.judging import judge_in_fork

    return judge_in_fork(request).gaps
