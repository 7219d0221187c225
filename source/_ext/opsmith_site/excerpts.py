"""Quote a tutorial's commands and edits on another page, such as the home page."""

from collections.abc import Mapping
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from opsmith_site.transcript import steps_rst
from opsmith_site.tutorial import Outcome, Status


def install(app: Sphinx, outcomes: Mapping[Path, Outcome]) -> None:
    class Excerpt(SphinxDirective):
        """Takes a tutorial, and the ``sphinx_gallery_excerpt`` of a cell. Use it in rst."""

        required_arguments = 2

        def run(self) -> list[nodes.Node]:
            name, label = self.arguments
            found = [
                (outcome, number)
                for outcome in outcomes.values()
                for number, cell in enumerate(outcome.tutorial.cells)
                if (outcome.tutorial.name, cell.excerpt) == (name, label)
            ]
            if len(found) != 1:
                raise self.error(f"{name} has {len(found)} cells named {label!r}")
            outcome, number = found[0]
            if outcome.status is not Status.PASSED:
                return self.parse_text_to_nodes(
                    f"*This comes from* :doc:`/tutorials/{name}`, *which this build did "
                    "not run to its end.*"
                )
            printed = outcome.outputs[number].text
            return self.parse_text_to_nodes(steps_rst(printed, is_followed=False))

    app.add_directive("excerpt", Excerpt)
