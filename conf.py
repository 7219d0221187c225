"""Sphinx settings. `make html` builds with `-c . source`."""

import gc
import logging
import sys
from pathlib import Path

from jupyter_client.manager import KernelManager

import opsmith

sys.path.insert(0, str(Path(__file__).parent / "source" / "_ext"))
# Pages are millions of small objects, and each full collection walks PyTorch's as well.
gc.set_threshold(1_000_000)

project = "Opsmith"
release = opsmith.__version__
html_title = "Opsmith"
# Where readers are told to clone from. If empty, it is this checkout's remote.
repository_url = ""

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx_click",
    "sphinx_copybutton",
    "accessibility",
    "coverage_table",
    "dispatch_explorer",
    "figures",
    "from_code",
    "offline_math",
    "opsmith_site",
    "symptoms",
]
exclude_patterns = ["_ext", "_static"]

tutorial_chapters = [
    "start",
    "models",
    "dispatcher",
    "executorch",
    "aqlm",
    "backends",
    "compilers",
    "troubleshooting",
]

myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 3
# myst-nb's cache would not notice a new tool version.
nb_execution_mode = "force"
nb_execution_raise_on_error = True
# Without encryption the kernel warns as it starts, and myst-nb has no setting for it.
KernelManager.class_traits()["transport_encryption"].default_value = "auto"
# These two would print all of their settings on every build.
for name in ("myst_parser.sphinx_ext.main", "myst_nb.sphinx_ext"):
    logging.getLogger(f"sphinx.{name}").setLevel(logging.WARNING)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # It logs a download's requests.

autosummary_generate = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"

smartquotes_action = "qe"  # Not dashes: help texts name options such as --prompt.
html_theme = "furo"
pygments_dark_style = "github-dark"
html_math_renderer = "mathml"
html_static_path = ["source/_static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
# Output, a command's synopsis and a bare diff are not for pasting.
copybutton_selector = (
    "div:not(.highlight-none, .highlight-text, .highlight-diff) > div.highlight > pre"
)
