"""Every use of sphinx-gallery's internals.

sphinx-gallery parses the scripts and lays out the pages. It runs nothing: where it
would, it is handed the outcome of our own run.
"""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError
from sphinx_gallery import gen_gallery, gen_rst, py_source_parser
from sphinx_gallery.scrapers import figure_rst

from opsmith_site import notices, transcript
from opsmith_site.requirements import requirement
from opsmith_site.tutorial import Cell, CellOutput, Outcome, Tutorial

#: The scripts' folder beside conf.py, and the generated pages' in the source folder.
FOLDER = "tutorials"

#: The comment that precedes each block on a generated page, up to the line numbers.
BLOCK_COMMENT = gen_rst.RST_BLOCK_HEADER.removeprefix(".. ").partition("{")[0]

#: The classes of what the gallery adds around a script's own text.
FRAME_CLASSES = frozenset({"sphx-glr-download-link-note", "sphx-glr-footer"})


def install(app: Sphinx, outcomes: Mapping[Path, Outcome]) -> None:
    def execute_script(
        blocks: list[Any], variables: dict[str, Any], settings: Any, _: Any
    ) -> tuple[list[str], float]:
        variables.update(memory_delta=0.0, example_globals={})
        outcome = outcomes[Path(variables["src_file"])]
        return _lay_out(outcome, blocks, variables, settings), 0.0

    gen_rst.execute_script = execute_script
    # These would report on runs that the gallery did not make.
    gen_gallery.summarize_failing_examples = lambda *_: None
    gen_gallery._log_costs = lambda *_: None
    # Figures are drawn in the tutorials' own processes.
    gen_gallery._import_matplotlib = lambda: None
    # It only checks file names here, and objects to a space anywhere above the clone.
    gen_gallery._collect_gallery_files = lambda *_, **__: []
    app.add_config_value("tutorial_chapters", [], "", list)
    app.connect("config-inited", _configure, priority=5)
    app.setup_extension("sphinx_gallery.gen_gallery")


def read_tutorials(app: Sphinx) -> list[Tutorial]:
    """Parse every script, in reading order."""
    tutorials: list[Tutorial] = []
    for chapter in _chapters(app):
        # A chapter builds on the site's first tutorial, and a page on the one before it.
        after = tutorials[0].name if tutorials else ""
        for script in sorted(chapter.glob("*.py"), key=_position):
            tutorials.append(
                _read_tutorial(script, app.config.tutorial_time_limit, after)
            )
            after = tutorials[-1].name
    return tutorials


def settings_of(script: Path) -> dict[str, Any]:
    """Return the values of a script's ``sphinx_gallery_*`` comments."""
    return dict(
        py_source_parser.extract_file_config(script.read_text(encoding="utf-8"))
    )


def without_settings(code: str) -> str:
    """Strip the comments that configure the gallery."""
    return str(py_source_parser.remove_config_comments(code))


def is_code(node: nodes.Element) -> bool:
    """Recognise a code block, also after the gallery has linked the names in it."""
    return node.tagname in ("literal_block", "code_links_block")


class ScriptOrder:
    """Sorts a chapter's scripts by ``sphinx_gallery_order``, for the gallery."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def __call__(self, name: str) -> tuple[float, str]:
        return _position(self._folder / name)


def _chapters(app: Sphinx) -> list[Path]:
    top = Path(app.confdir) / FOLDER
    chapters = [top / name for name in app.config.tutorial_chapters]
    for script in top.rglob("*.py"):
        if script.parent not in chapters and ".ipynb_checkpoints" not in script.parts:
            raise ConfigError(
                f"{script.relative_to(app.confdir)} would never run: its folder is not "
                "among the tutorial_chapters in conf.py."
            )
    return chapters


def _configure(app: Sphinx, config: Config) -> None:
    chapters = _chapters(app)
    config.sphinx_gallery_conf = {
        "examples_dirs": [str(chapter) for chapter in chapters],
        "gallery_dirs": [f"{FOLDER}/{chapter.name}" for chapter in chapters],
        "within_subsection_order": f"{__name__}.ScriptOrder",
        "filename_pattern": r"\.py$",
        "image_scrapers": (),
        "reset_modules": (),
        "inspect_global_variables": False,
        "remove_config_comments": True,
        "download_all_examples": False,
        "show_signature": False,
        "write_computation_times": False,  # That page loads scripts from other hosts.
        "doc_module": ("opsmith",),
    }
    # Otherwise myst-nb would take each generated notebook for the page.
    config.exclude_patterns = [*config.exclude_patterns, f"{FOLDER}/**.ipynb"]


def _position(script: Path) -> tuple[float, str]:
    return settings_of(script).get("order", float("inf")), script.name


def _read_tutorial(script: Path, time_limit: float, after: str) -> Tutorial:
    settings, blocks = py_source_parser.split_code_and_text_blocks(script)
    alone_from = min(
        (b.lineno for b in blocks if _cell_settings(b).get("alone")), default=math.inf
    )
    cells = [
        Cell(
            block.lineno,
            block.content,
            block.lineno >= alone_from,
            _cell_settings(block).get("excerpt", ""),
        )
        for block in _shown(blocks)
        if block.type == "code"
    ]
    if blocks[0].content == py_source_parser.SYNTAX_ERROR_DOCSTRING:
        # As one cell, the script fails with Python's own message.
        cells = [Cell(1, script.read_text(encoding="utf-8"))]
    needs = {}
    for kind in ("requires", "optional"):
        names = settings.get(kind, [])
        try:
            needs[kind] = tuple(
                map(requirement, [names] if isinstance(names, str) else names)
            )
        except ValueError as error:
            raise ConfigError(f"{script.parent.name}/{script.name}: {error}") from None
    return Tutorial(
        name=f"{script.parent.name}/{script.stem}",
        script=script,
        cells=tuple(cells),
        time_limit=settings.get("time_limit", time_limit),
        after=settings.get("after", after),
        terminal=settings.get("terminal", False),
        followed=settings.get("followed", True),
        **needs,
    )


def _cell_settings(block: Any) -> dict[str, Any]:
    return dict(py_source_parser.extract_file_config(block.content))


def _shown(blocks: list[Any]) -> list[Any]:
    """Drop blocks of nothing but settings, which would show as empty boxes."""
    return [block for block in blocks if without_settings(block.content).strip()]


def _lay_out(
    outcome: Outcome, blocks: list[Any], variables: dict[str, Any], settings: Any
) -> list[str]:
    """Return the rst that follows each block, and add our notices to the blocks."""
    blocks[:] = _shown(blocks)
    outputs = iter(outcome.outputs)
    laid_out = [""] * len(blocks)
    for number, block in enumerate(blocks):
        if block.type != "code":
            continue
        output = next(outputs, CellOutput())
        rich = _rich_output_rst(output, outcome.folder, variables, settings)
        if outcome.tutorial.terminal and (
            steps := transcript.steps_rst(
                output.text, is_followed=outcome.tutorial.followed
            )
        ):
            blocks[number] = block._replace(type="text", content=steps + rich)
        else:
            laid_out[number] = f"\n{transcript.output_rst(output.text)}\n{rich}"
    title, lead = _split_after_title(blocks[0].content)
    opening = notices.orientation(outcome) + notices.opening(outcome)
    blocks[0] = blocks[0]._replace(content=f"{title}\n{opening}\n{lead}")
    # With fewer than three blocks the gallery would put the output above the code.
    blocks.append(
        py_source_parser.Block("text", f"..\n\n{notices.closing(outcome)}", 0)
    )
    return [*laid_out, ""]


def _split_after_title(docstring: str) -> tuple[str, str]:
    paragraphs = docstring.strip("\n").split("\n\n")
    labels = next(i for i, text in enumerate(paragraphs) if not text.startswith(".. "))
    return "\n\n".join(paragraphs[: labels + 1]), "\n\n".join(paragraphs[labels + 1 :])


def _rich_output_rst(
    output: CellOutput, folder: Path, variables: dict[str, Any], settings: Any
) -> str:
    parts = []
    if output.html:
        html = f'<div class="cell-html">\n{output.html}\n</div>'
        parts.append(f".. raw:: html\n\n{indent(html, '   ')}")
    for name, description in output.figures.items():
        image = next(variables["image_path_iterator"])
        shutil.copyfile(folder / name, image)
        parts.append(figure_rst([image], settings["src_dir"], description))
    return "".join(f"\n{part}\n\n" for part in parts)
