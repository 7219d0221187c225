"""Pack public architectures with `opsmith pack`, and write the coverage page's table of them.

Names as arguments pack only those, and leave the other rows as they are.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import architectures
import coverage_tables as tables
import torch

from opsmith.errors import OpsmithError
from opsmith.pack import pack_model
from opsmith.system.children import cores


def packed(file):
    try:
        result = pack_model(file, file.with_suffix(""))
    except OpsmithError as error:
        print(f"{file.stem}: {error}")
        return [tables.NOT, ""]
    verdict = result.verdict
    names = {*verdict.rewritten, *(gap.operator for gap in verdict.gaps)} - {""}
    has_kernels = any(name.startswith("kernels/core/") for name in result.files)
    way = tables.KERNEL if has_kernels else tables.REWRITE if names else tables.AS_IT_IS
    row = [way if result.files else tables.NOT, " ".join(sorted(names))]
    print(file.stem, *row, flush=True)
    return row


def main(names):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cores()) as pool:
        files = [Path(folder, f"{name}.pt2") for name in names]
        for name, file in zip(names, files, strict=True):
            torch.export.save(architectures.exported(name), file)
        rows = dict(zip(names, pool.map(packed, files), strict=True))
    table = tables.ARCHITECTURES
    table.write(table.read() | rows)
    print(tables.summary(way for way, _ in rows.values()))


if __name__ == "__main__":
    main(sys.argv[1:] or list(architectures.ARCHITECTURES))
