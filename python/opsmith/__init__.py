"""Take a custom operator from a PyTorch schema to an ExecuTorch device.

Importing this package loads neither PyTorch nor ExecuTorch.
"""

from opsmith.errors import OpsmithError
from opsmith.system.paths import cpp_dir

__version__ = "0.1.0"
__all__ = ["OpsmithError", "__version__", "cpp_dir"]
