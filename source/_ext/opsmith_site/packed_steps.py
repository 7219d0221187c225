"""Put the steps of a packed folder's README on the page about packing."""

from sphinx.application import Sphinx

_PLACE = (
    "<!-- The site has here what python/opsmith/pack/templates/steps.md.jinja says. -->"
)


def insert(app: Sphinx, page: str, source: list[str]) -> None:
    if _PLACE not in source[0]:
        return
    from opsmith.pack.rendering import Frame
    from opsmith.pack.runtime import Runtime

    runtime = Runtime(["aten::add.out"], [], own=1, has_xnnpack=True)
    steps = Frame("my_ops", runtime, True, "steps.md", {}).steps()
    source[0] = source[0].replace(_PLACE, steps.replace("\n##", "\n###"))
