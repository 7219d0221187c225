"""Log what this Python process spends its processor time on, for scripts/measure_time.py."""

import json
import os
import sys
import threading
import time
from types import CodeType

_INTERVAL = 0.05
# A stack counts as the first of these that it passes through.
_ACTIVITIES = {
    "importing": ("<frozen importlib",),
    "compiling": ("/opsmith/build/", "/torch/_inductor/", "/torch_mlir/"),
    "exporting": ("/torch/export/", "/executorch/exir/", "/torch/_dynamo/"),
}
# A tutorial that waits to run alone, or a fork server with no request, takes no one's time.
_PARKED = ("when_ordered", "accept", "_end_with")


def start(log_file: str) -> None:
    def start_thread() -> None:
        arguments = (log_file, threading.get_ident())
        threading.Thread(target=_sample, args=arguments, daemon=True).start()

    start_thread()
    os.register_at_fork(after_in_child=start_thread)


def _sample(log_file: str, thread: int) -> None:
    own, children, activity = 0.0, 0.0, "other"
    while True:
        time.sleep(_INTERVAL)
        times = os.times()
        # A child's time is known only when it ends. Python children log their own.
        ended = times.children_user + times.children_system - children
        children += ended
        compilers = ended if activity == "compiling" else 0.0
        stack = _stack_of(thread)
        activity = _activity(stack)
        used = time.process_time() - own
        own += used
        is_parked = stack and stack[0].co_name in _PARKED
        if not is_parked and (job := _job()):
            sample = [job, time.time(), activity, used, compilers]
            # Opened each time, since a fork server closes the files that it inherits.
            with open(log_file, "ab", buffering=0) as log:
                log.write(json.dumps(sample).encode() + b"\n")


def _job() -> str:
    # A file, because a process that several tests share outlives the one that began it.
    if label := os.environ.get("OPSMITH_PROFILE_LABEL"):
        with open(label) as file:
            return file.read()
    return os.environ.get("OPSMITH_SITE_TUTORIAL", "the rest")


def _stack_of(thread: int) -> list[CodeType]:
    """Keep no frame: its locals would be freed in this thread, PyTorch's guards too."""
    frame, stack = sys._current_frames().get(thread), []
    while frame:
        stack.append(frame.f_code)
        frame = frame.f_back
    return stack


def _activity(stack: list[CodeType]) -> str:
    files = "\n".join(code.co_filename for code in stack)
    for activity, signs in _ACTIVITIES.items():
        if any(sign in files for sign in signs):
            return activity
    return "other"
