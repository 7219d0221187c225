"""Run a job's stages in order, reporting each as it begins and ends."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from opsmith.check.building import Products
from opsmith.check.description import read_description
from opsmith.check.report import FAILED, NOT_RUN, PASSED
from opsmith.check.worker import (
    exporting,
    loading,
    lowering,
    runner,
    runtime,
    tracing,
    values,
)
from opsmith.check.worker.session import DoesNotApply, Fault, Session
from opsmith.check.worker.subject import Subject
from opsmith.upstream_log import silence_upstream

_STAGES: dict[str, Callable[[Subject], str]] = {
    "load": loading.check_load,
    "values": values.check_values,
    "fake": tracing.check_fake,
    "gradients": tracing.check_gradients,
    "compile": tracing.check_compile,
    "export": exporting.check_export,
    "out-variant": lowering.check_out_variant,
    "executorch": runtime.check_executorch,
    "runner": runner.check_runner,
}


def run_stages(job: dict[str, Any], threads: int) -> None:
    description = read_description(job["description"])
    session = Session(description, Products(**job["products"]), Path(job["folder"]))
    # Bytecode would litter the project, and hide an edit made within the same second.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(description.folder))
    os.chdir(description.folder)
    torch.set_num_threads(threads)
    silence_upstream()

    subject = Subject(session)
    for name in dict.fromkeys(["load", *job["stages"]]):
        session.emit({"begin": name})
        started = time.monotonic()
        result: dict[str, Any] = {"status": PASSED, "note": ""}
        try:
            result["note"] = _STAGES[name](subject)
        except DoesNotApply as reason:
            result = {"status": NOT_RUN, "note": str(reason)}
        except Exception as error:
            fault = error if isinstance(error, Fault) else session.unexpected(error)
            result |= {"status": FAILED, "finding": session.finding(fault)}
        session.emit({"end": name, "seconds": time.monotonic() - started, **result})
        if result["status"] == FAILED:
            return
