"""Time whole `opsmith dispatch` commands beside a bare `import torch`."""

import resource
import statistics
import subprocess
import sys
import time

ROUNDS = 7
ALLOWANCE_SECONDS = 1.0
BASELINE = "import torch"
QUERIES = {
    "aten::linear": 0,
    "aten::linear --json": 0,
    "aten::linear --all --register XLA Math": 0,
    "aten::lineer": 2,
}


def measure(arguments: list[str], status: int) -> tuple[float, float]:
    """Run Python once, and return its wall and CPU seconds."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall_before, cpu_before = time.perf_counter(), cpu()
    result = subprocess.run([sys.executable, *arguments], capture_output=True)
    if result.returncode != status:
        sys.exit(f"{arguments} failed: {result.stderr.decode()}")
    return time.perf_counter() - wall_before, cpu() - cpu_before


def main() -> None:
    commands = {BASELINE: (["-c", BASELINE], 0)} | {
        query: (["-m", "opsmith", "dispatch", *query.split()], status)
        for query, status in QUERIES.items()
    }
    rounds = [
        {name: measure(*command) for name, command in commands.items()}
        for _ in range(ROUNDS)
    ]
    wall, cpu = (
        {name: statistics.median(run[name][i] for run in rounds) for name in commands}
        for i in range(2)
    )
    print(f"Medians of {ROUNDS}; a query may add {ALLOWANCE_SECONDS} s to the import.")
    print(f"{'':40}{'wall s':>8}{'added':>8}{'CPU s':>8}{'added':>8}{'ratio':>8}")
    for name in commands:
        print(
            f"{name:40}{wall[name]:8.2f}{wall[name] - wall[BASELINE]:+8.2f}"
            f"{cpu[name]:8.2f}{cpu[name] - cpu[BASELINE]:+8.2f}"
            f"{cpu[name] / cpu[BASELINE]:8.2f}"
        )
    if max(wall.values()) - wall[BASELINE] > ALLOWANCE_SECONDS:
        sys.exit("A query is over its allowance.")


if __name__ == "__main__":
    main()
