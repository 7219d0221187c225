"""Give this process the ready kernels, as a packed folder has those that it needs."""

import sys

from opsmith import cpp_dir
from opsmith.build import build_project
from opsmith.model.loading import Runtime
from opsmith.model.preload import rehearse


def with_ready_kernels():
    rehearse()
    targets = ["ready_ops_torch", "ready_ops_executorch"]
    built = build_project(cpp_dir("kernels"), targets=targets)
    sys.path.append(str(cpp_dir("kernels")))
    return Runtime(list(map(built.path, targets)), ["ready_ops"])
