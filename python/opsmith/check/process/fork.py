"""Run a job's stages in order, reporting each as it begins and ends."""

import importlib
import os
import pickle
import resource
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch

from opsmith._upstream.log import silence_upstream
from opsmith.check.context.saving import load_suspect
from opsmith.check.context.session import Loaded, Session
from opsmith.check.context.subject import Subject
from opsmith.check.events import JOB_FILE, TRACE_FILE
from opsmith.check.faults import DoesNotApply, Fault
from opsmith.check.pipeline import PIPELINE, Job
from opsmith.check.process.preload import THREADS
from opsmith.check.products import Products
from opsmith.check.report import FAILED, NOT_RUN, PASSED
from opsmith.check.reuse.observing import Observer
from opsmith.check.stages import model
from opsmith.project.description import Description

_FOR_OPERATOR: dict[str, Callable[[Subject], str]] = {
    name: importlib.import_module(f"opsmith.check.stages.{name.replace('-', '_')}").run
    for name, spec in PIPELINE.items()
    if spec.process
}
_FOR_MODEL = _FOR_OPERATOR | {
    "compile": model.compile_stage,
    "export": model.export_stage,
    "out-variant": model.lowering_stage,
    "executorch": model.executorch_stage,
}


def main(place: str) -> NoReturn:
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.set_num_threads(THREADS)
        _run_job(Path(place), *pickle.loads(Path(place, JOB_FILE).read_bytes()))
    except BaseException:
        traceback.print_exc(limit=-1)
        os._exit(1)
    os._exit(0)  # Tearing PyTorch down takes a second, and serves no one.


def _run_job(folder: Path, job: Job, products: Products, suspect: Path | None) -> None:
    observer = Observer(folder / TRACE_FILE)
    if suspect:
        torch.set_num_threads(1)  # Each experiment is a fork, which a pool would hang.
    subjects = enter_project(job.subjects, products, folder)
    # The deep stages replay the calls that the values stage makes.
    first = ["load", *["values"] * (job.is_deep and not suspect)]
    for name in dict.fromkeys([*first, *job.stages]):
        for subject in subjects:
            if suspect and name != "load":
                subject.suspect = load_suspect(suspect)
            if _run_stage(name, subject, observer) == FAILED:
                return


def enter_project(
    descriptions: Sequence[Description], products: Products, folder: Path
) -> list[Subject]:
    """Make this process the project's, and return a subject for each description."""
    project, loaded = descriptions[0].folder, Loaded()
    # Bytecode would litter the project, and hide an edit made within the same second.
    sys.dont_write_bytecode = True
    sys.path[:0] = filter(None, [products.packages, str(project)])
    os.chdir(project)
    silence_upstream()
    return [Subject(Session(one, products, folder, loaded)) for one in descriptions]


def _run_stage(name: str, subject: Subject, observer: Observer) -> str:
    session, description = subject.session, subject.description
    step = (name, description.name)
    session.emit({"begin": step})
    started = time.monotonic()
    result: dict[str, Any] = {"status": PASSED, "note": ""}
    try:
        result["note"] = (_FOR_MODEL if description.is_model else _FOR_OPERATOR)[name](
            subject
        )
    except DoesNotApply as reason:
        result = {"status": NOT_RUN, "note": str(reason)}
    except Exception as error:
        fault = error if isinstance(error, Fault) else session.unexpected(error)
        result |= {"status": FAILED, "finding": session.finding(fault)}
    result["untried"], subject.untried = subject.untried, []
    result["limits"], subject.limits = subject.limits, []
    observer.catch_up()
    session.emit({"end": step, "seconds": time.monotonic() - started, **result})
    return str(result["status"])
