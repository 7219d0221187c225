"""How often `opsmith inspect` disagrees with lowering and running a model by hand.

Each model is one sample of one of PyTorch's OpInfo operators, drawn with a seed.
"""

import argparse
import random
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import by_hand
import results
import torch
from opinfo import Call
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from opsmith._upstream.log import captured_log
from opsmith.gaps import ModelError, find_gaps
from opsmith.model.preload import warm_up
from opsmith.system.children import Child

DTYPES = (torch.float32, torch.float32, torch.float16, torch.int64)
SECONDS = 120
#: By whether a sample is right by hand, and whether `inspect` reports a fault.
OUTCOMES = {
    (True, False): "Right, and passed",
    (False, True): "At fault, and reported",
    (False, False): "False all-clears",
    (True, True): "False alarms",
}


def saved(info, generator, file):
    """Export one sample, and return its dtype. Random results have nothing to compare."""
    dtype = generator.choice([d for d in DTYPES if d in info.supported_dtypes("cpu")])
    call = Call(info, generator.choice(list(info.sample_inputs("cpu", dtype))))
    tensors = [x.contiguous() for x in tree_leaves(call.values()) if torch.is_tensor(x)]
    exported = torch.export.export(call, tuple(tensors))
    if info.has_nondeterministic_output or "empty" in info.name:
        raise ValueError
    first, second = (exported.module()(*[t.clone() for t in tensors]) for _ in range(2))
    torch.testing.assert_close(first, second, equal_nan=True)
    torch.export.save(exported, file)
    torch.export.load(file)
    return dtype


def works_by_hand(file):
    try:
        with Child(lambda: by_hand.run(file), SECONDS) as running:
            running.result()
    except Exception:
        return False
    return True


def main(count, seed):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    warm_up()
    torch.manual_seed(seed)
    generator, totals = random.Random(seed), Counter()
    file = Path(tempfile.mkdtemp(), "model.pt2")
    for info in generator.sample(op_db, len(op_db)):
        if totals.total() == count:
            break
        try:
            with captured_log():
                dtype = saved(info, generator, file)
        except Exception:
            continue
        is_right = works_by_hand(file)
        try:
            faults = [f"{gap.operator}: {gap.problem}" for gap in find_gaps(file)]
        except ModelError as error:
            faults = [str(error)]
        outcome = OUTCOMES[is_right, bool(faults)]
        totals[outcome] += 1
        if outcome.startswith("False"):
            print(outcome, info.full_name, dtype, *faults, flush=True)
    file.unlink(missing_ok=True)
    file.parent.rmdir()
    rows = [[outcome, str(totals[outcome])] for outcome in OUTCOMES.values()]
    heading = ["Verdict", f"Of {count} samples"]
    results.save("verdicts", [heading, *rows], arguments=f"--seed {seed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
