"""Where the bundled C++ lives and where builds are kept."""

import os
from pathlib import Path

import platformdirs

from opsmith.errors import OpsmithError


def cpp_dir(project: str) -> Path:
    """Return the folder of a bundled C++ project, such as ``"template"``."""
    package = Path(__file__).resolve().parent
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
    chosen = os.environ.get("OPSMITH_CACHE") or platformdirs.user_cache_dir("opsmith")
    return Path(chosen).expanduser().resolve()
