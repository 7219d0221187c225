"""The ``dispatch-explorer`` directive: tick registrations, and see the table.

The page holds the real dispatcher's answer for every combination, so its script only
looks answers up. They are cached, since every page is read on every build.
"""

import functools
import importlib.metadata
import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import ExtensionMetadata

import opsmith
from opsmith.system.digests import file_digest, value_digest

CHOICES = {
    "Backend keys": ["CPU", "CUDA", "XLA", "SparseCPU", "NestedTensorCPU"],
    "Autograd keys": ["Autograd", "AutogradCPU", "AutogradOther"],
    "Composite keys": [
        "CompositeImplicitAutograd",
        "CompositeExplicitAutograd",
        "CompositeExplicitAutogradNonFunctional",
        "CompositeImplicitAutogradNestedTensor",
    ],
}
ROWS = [
    *("AutogradCPU", "AutogradCUDA", "AutogradXLA"),
    *("AutogradOther", "AutogradNestedTensor"),
    *("CPU", "CUDA", "XLA", "Meta", "SparseCPU", "NestedTensorCPU"),
]
#: No call that the page shows carries these.
_OTHER_DEVICES = ("CUDA", "XLA")
_CLASS = "dispatch-explorer"


def call_each(keys: list[str]) -> dict[str, Any]:
    """Note which kernel real calls run. The table cannot say, as it ignores the order."""
    import torch

    from opsmith._upstream import dispatcher
    from opsmith.dispatch.precedence import IMPLICIT

    with warnings.catch_warnings(action="ignore"):  # Nested tensors are a prototype.
        tensors = {
            "CPU": torch.ones(1),
            "Sparse CPU": torch.ones(1).to_sparse(),
            "Nested CPU": torch.nested.nested_tensor([torch.ones(1)]),
        }

    def reached(order: Iterable[str]) -> list[str | None]:
        return dispatcher.kernels_reached(order, tensors.values())

    @functools.cache
    def in_both_orders(ticked: tuple[str, ...]) -> str:
        # What follows the implicit composite can leave its autograd rows as they were,
        # unless an autograd key comes later still.
        first = sorted(
            ticked, key=lambda key: (key != IMPLICIT, not key.startswith("Autograd"))
        )
        return json.dumps([*zip(reached(first[::-1]), reached(first), strict=True)])

    results: dict[str, int] = {}
    by_subset = [
        results.setdefault(
            in_both_orders(tuple(key for key in ticked if key not in _OTHER_DEVICES)),
            len(results),
        )
        for ticked in _subsets(keys)
    ]
    return {
        "tensors": list(tensors),
        "results": list(map(json.loads, results)),
        "bySubset": by_subset,
    }


def _subsets(keys: list[str]) -> Iterator[list[str]]:
    for subset in range(2 ** len(keys)):
        yield [key for bit, key in enumerate(keys) if subset >> bit & 1]


def tabulate() -> dict[str, Any]:
    """Register each subset of the choices for real, and note who wins each row."""
    from opsmith._upstream import dispatcher
    from opsmith.dispatch.precedence import resolve

    keys = [key for group in CHOICES.values() for key in group]
    fallbacks = dispatcher.fallbacks()
    outcomes: dict[tuple[str | None, str], int] = {}
    tables = []
    for ticked in _subsets(keys):
        real = dispatcher.observe(ticked)
        kernels = dict.fromkeys(ticked, dispatcher.Kernel(None))
        table = []
        for row in ROWS:
            source, entry = real.get(row), resolve(row, kernels, fallbacks)
            if entry.source != source:
                raise ExtensionError(
                    f"With {ticked}, the dispatcher fills {row} from {source}, but "
                    f"opsmith.dispatch gives a reason for {entry.source}."
                )
            table.append(outcomes.setdefault((source, entry.why), len(outcomes)))
        tables.append(table)
    return {
        "torch": importlib.metadata.version("torch"),
        "choices": CHOICES,
        "rows": ROWS,
        "outcomes": list(outcomes),
        "tables": tables,
        "calls": call_each(keys),
    }


def cached_tables(folder: Path) -> str:
    """Return :func:`tabulate` as JSON, asking again only if PyTorch or we changed."""
    package = Path(opsmith.__file__).parent
    code = [*sorted(package.glob("dispatch/*.py")), package / "_upstream/dispatcher.py"]
    digests = [file_digest(path) for path in (Path(__file__), *code)]
    stamp = value_digest([importlib.metadata.version("torch"), digests])
    cache = folder / f"{_CLASS}-{stamp}.json"
    if not cache.is_file():
        text = json.dumps(tabulate(), separators=(",", ":"))
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob(f"{_CLASS}-*"):
            old.unlink()
        draft = cache.with_suffix(".draft")
        draft.write_text(text, encoding="utf-8")
        draft.replace(cache)
    return cache.read_text(encoding="utf-8")


class Explorer(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        data = cached_tables(Path(self.env.doctreedir)).replace("<", r"\u003c")
        html = (
            f'<div class="{_CLASS}"><script type="application/json">{data}</script>'
            "<noscript>The explorer needs JavaScript.</noscript></div>"
        )
        return [nodes.raw("", html, format="html")]


def _add_assets(
    app: Sphinx, _page: str, _template: str, context: dict[str, Any], _tree: object
) -> None:
    if f'<div class="{_CLASS}">' in context.get("body", ""):
        app.add_css_file(f"{_CLASS}.css")
        app.add_js_file(f"{_CLASS}.js", loading_method="defer")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_directive(_CLASS, Explorer)
    app.connect("html-page-context", _add_assets)
    return {"parallel_read_safe": True}
