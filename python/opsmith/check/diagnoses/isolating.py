"""Make a call in a fork of its own, so that its crash is an outcome like any other."""

import os
import pickle
import sys

import torch

from opsmith.check.context import memory
from opsmith.check.context.subject import Subject
from opsmith.check.diagnoses.observing import Outcome, Sign, observe
from opsmith.check.events import LOG_FILE, log_since
from opsmith.check.variations.call import Call
from opsmith.system.processes import describe_exit


def observe_apart(
    subject: Subject, call: Call, fill: memory.Fill | None = None
) -> Outcome:
    assert torch.get_num_threads() == 1, "A thread pool does not survive a fork."
    is_valid = not subject.description.reference or subject.expected(call) is not None
    folder = subject.session.folder
    sys.stderr.flush()
    log_offset = (folder / LOG_FILE).stat().st_size
    reading, writing = os.pipe()
    if not (child := os.fork()):
        outcome = Outcome(is_valid)
        try:
            outcome = observe(subject, call, fill)
        finally:
            os.write(writing, pickle.dumps(outcome))
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    subject.session.loaded.saved = None  # The fork has written over it.
    if answer:
        return pickle.loads(answer)  # type: ignore[no-any-return]
    how = describe_exit(status)
    symptom = f"{log_since(folder, log_offset)}\n{how}".strip()
    return Outcome(
        is_valid, False, Sign.CRASH, f"the kernel {how}", symptom, status=status
    )
