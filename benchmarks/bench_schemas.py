"""Count how many of the schemas in public wheels `opsmith new` accepts.

ATen's come from the installed torchgen. The others are found as text in each wheel's
libraries and sources, which are downloaded and never installed or run.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import results

from opsmith._upstream.operators import parse_schema
from opsmith.project.entry import Entry
from opsmith.scaffold import ScaffoldError
from opsmith.scaffold.schema.blueprint import blueprints

WHEELS = (
    "executorch",
    "fbgemm-gpu-cpu",
    "torchao",
    "torchaudio",
    "torchvision",
    "vllm",
)
# A whole C string or Python literal that looks like a schema.
SCHEMA = re.compile(
    rb'[\0"](?:\w+::)?(\w[\w.]{0,99}\([ -~]{0,3000}?\) *-> *[ -~]{1,500}?)(?=[\0"])'
)


def aten_schemas() -> list[str]:
    table = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    found = re.findall(r"^- func: (.*)$", table.read_text(), re.MULTILINE)
    return [f"aten::{schema}" for schema in found]


def schemas_in(wheel: Path) -> Iterator[str]:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            is_wanted = name.endswith((".so", ".py")) and "/test" not in name
            data = archive.read(name) if is_wanted else b""
            # Libraries are large, so look only near each arrow.
            for arrow in re.finditer(rb"\) *-> *[(A-Za-z]", data):
                near = data[max(arrow.start() - 3100, 0) : arrow.end() + 510]
                yield from (f"ns::{m.decode()}" for m in SCHEMA.findall(near))


def parsable(schemas: Iterable[str]) -> list[str]:
    found = {}
    for schema in set(schemas):
        try:
            found[str(parse_schema(schema))] = schema
        except (RuntimeError, ValueError, IndexError):
            continue
    return sorted(found.values())


def why_refused(schema: str) -> str:
    try:
        blueprints([Entry(schema)], "my_ops")
    except ScaffoldError as error:
        return re.sub(r"`.*?`|(?<=Argument )\w+", "…", str(error).partition(". ")[0])[
            :70
        ]
    return ""


def main() -> None:
    corpus = {"ATen": aten_schemas()}
    for name in WHEELS:
        with tempfile.TemporaryDirectory() as folder:
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:"]
            pip = [sys.executable, "-m", "pip", *download, "--dest", folder, name]
            subprocess.run(pip, check=True, stderr=subprocess.DEVNULL)
            (wheel,) = Path(folder).glob("*.whl")
            corpus[" ".join(wheel.name.split("-")[:2])] = parsable(schemas_in(wheel))
    reasons = {name: list(map(why_refused, found)) for name, found in corpus.items()}
    reasons["All"] = [reason for each in reasons.values() for reason in each]
    rows = [
        [name, str(len(each)), f"{each.count('') / len(each):.0%}"]
        for name, each in reasons.items()
    ]
    results.save("schemas", [["From", "Schemas", "Accepted"], *rows])
    for reason, count in Counter(filter(None, reasons["All"])).most_common(12):
        print(count, reason)


if __name__ == "__main__":
    main()
