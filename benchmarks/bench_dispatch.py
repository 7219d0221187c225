"""Time whole `opsmith dispatch` commands beside a bare `import torch`."""

import statistics
import subprocess
import sys
import time

import results

ROUNDS = 7
ALLOWANCE_SECONDS = 1.0
BASELINE = "import torch"
QUERIES = {
    "aten::linear": 0,
    "aten::linear --json": 0,
    "aten::linear --all --register XLA Math": 0,
    "aten::lineer": 2,
}


def measure(arguments: list[str], status: int) -> float:
    start = time.perf_counter()
    result = subprocess.run([sys.executable, *arguments], capture_output=True)
    if result.returncode != status:
        sys.exit(f"{arguments} failed: {result.stderr.decode()}")
    return time.perf_counter() - start


def main() -> None:
    commands = {BASELINE: (["-c", BASELINE], 0)} | {
        query: (["-m", "opsmith", "dispatch", *query.split()], status)
        for query, status in QUERIES.items()
    }
    rounds = [
        {name: measure(*command) for name, command in commands.items()}
        for _ in range(ROUNDS)
    ]
    seconds = {name: [run[name] for run in rounds] for name in commands}
    table = [["Query", "Seconds", f"Over `{BASELINE}`"]]
    for name in QUERIES:
        over = results.ratio(seconds[name], seconds[BASELINE])
        table.append([f"`{name}`", results.Timed(seconds[name]), over])
    results.save("dispatch", table)
    medians = [statistics.median(each) for each in seconds.values()]
    if max(medians) - medians[0] > ALLOWANCE_SECONDS:
        sys.exit("A query is over its allowance.")


if __name__ == "__main__":
    main()
