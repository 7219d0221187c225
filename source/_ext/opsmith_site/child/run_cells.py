"""Run one tutorial's cells, in the tutorial's own process.

Standard output is a file, so native code and subprocesses write to it as well. After
each cell, a line in cells.jsonl says how far that file had grown.
"""

import ast
import ctypes
import faulthandler
import gc
import json
import os
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def run_cell(code: str, line: int, script: str, names: dict[str, object]) -> object:
    """Run a cell, and return the value of its last line as a notebook does."""
    module = ast.parse("\n" * (line - 1) + code, script)
    last = module.body[-1] if module.body else None
    if not isinstance(last, ast.Expr):
        exec(compile(module, script, "exec", optimize=0), names)
        return None
    module.body.pop()
    exec(compile(module, script, "exec", optimize=0), names)
    return eval(compile(ast.Expression(last.value), script, "eval"), names)


def save_figures(folder: Path, line: int) -> dict[str, str]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    saved = {}
    for number in pyplot.get_fignums() if pyplot else ():
        assert pyplot
        figure = pyplot.figure(number)
        name = f"figure-{line}-{number}.png"
        figure.savefig(folder / name, dpi=160)
        titles = [figure.get_suptitle(), *(axes.get_title() for axes in figure.axes)]
        saved[name] = "; ".join(filter(None, titles))
        pyplot.close(figure)
    return saved


def main(places: list[str]) -> None:
    folder, imported = map(Path, places)
    # What the server imported, the tutorial depends on too.
    with (folder / "trace").open("ab") as trace:
        trace.write(imported.read_bytes())
    faulthandler.enable()
    gc.set_threshold(100_000)  # Tracing a model makes many objects, and frees few.
    job = json.loads((folder / "job.json").read_bytes())
    sys.argv = [job["script"]]
    tutorial = sys.modules["__main__"] = types.ModuleType("__main__")
    libc = ctypes.CDLL(None)
    own_process = os.getpid()

    for line, code in when_ordered(job["stretches"], folder / "orders"):
        try:
            value = run_cell(code, line, job["script"], tutorial.__dict__)
            html = value._repr_html_() if hasattr(value, "_repr_html_") else None
            if value is not None and not html:
                print(repr(value))
            figures = save_figures(folder, line)
        except BaseException as error:
            if os.getpid() != own_process:
                raise
            report_and_exit(error, folder)
        sys.stdout.flush()
        libc.fflush(None)
        done = {"end": os.fstat(1).st_size, "html": html or "", "figures": figures}
        with (folder / "cells.jsonl").open("a") as cells:
            print(json.dumps(done), file=cells)


def when_ordered(stretches: list[list[Any]], pipe: Path) -> Iterator[Any]:
    """Yield each stretch's cells once the build says on how many threads to run them."""
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as orders:
        os.set_blocking(orders.fileno(), True)
        for cells in stretches:
            if not (threads := orders.readline().strip()):
                os._exit(1)  # The build is gone.
            os.environ["OMP_NUM_THREADS"] = threads
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(int(threads))
            yield from cells


def report_and_exit(error: BaseException, folder: Path) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    if isinstance(error, SystemExit):
        reason = f"called sys.exit({error.code!r})"
    else:
        first_line = str(error).strip().partition("\n")[0]
        reason = f"raised {type(error).__name__}: {first_line}".rstrip(": ")
    details = "".join(traceback.format_exception(type(error), error, frames))
    (folder / "error.json").write_text(json.dumps([reason, details]))
    sys.exit(1)
