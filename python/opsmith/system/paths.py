"""Where the bundled C++ lives and where builds are kept."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from opsmith.errors import OpsmithError

#: Those who only name or copy its files need not import PyTorch.
REWRITES_DIR = Path(__file__).resolve().parents[1] / "rewrites"


def cpp_dir(project: str) -> Path:
    """Return the folder of a bundled C++ project, such as ``"template"``."""
    package = Path(__file__).resolve().parents[1]
    # A wheel holds cpp/ inside the package; a checkout holds it beside python/.
    root = package / "cpp" if (package / "cpp").is_dir() else package.parents[1] / "cpp"
    if not (root / project).is_dir():
        known = sorted(path.name for path in root.glob("*/"))
        raise OpsmithError(
            f"There is no bundled project {project!r}; choose from {', '.join(known)}."
        )
    return root / project


def cache_dir() -> Path:
    """Return ``$OPSMITH_CACHE``, or else the user's cache folder for Opsmith."""
    import platformdirs  # Not at the top, so that a fork server starts with the least.

    chosen = os.environ.get("OPSMITH_CACHE") or platformdirs.user_cache_dir("opsmith")
    return Path(chosen).expanduser().resolve()


def remove_unused(parent: Path, days: int) -> None:
    """Remove the folders in ``parent`` that have not changed for that long."""
    for folder in parent.glob("*/"):
        with contextlib.suppress(OSError):  # Another process may be tidying too.
            if time.time() - folder.stat().st_mtime > days * 24 * 60 * 60:
                shutil.rmtree(folder)
