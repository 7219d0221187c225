import pytest
from helpers import write


@pytest.fixture
def project(tmp_path):
    """An operator written in Python, with no build and no ExecuTorch side."""
    folder = tmp_path / "python opé"
    write(
        folder / "opsmith.toml",
        """
        operator = "demo::shift"
        budget = { calls = 100, elements = 20000 }

        [python]
        module = "shift"
        reference = "shift:reference"
        samples = "shift:samples"
        """,
    )
    write(
        folder / "shift.py",
        """
        import torch

        @torch.library.custom_op("demo::shift", mutates_args=())
        def shift(x: torch.Tensor, *, by: float = 1.0) -> torch.Tensor:
            return (x + by).contiguous()

        @shift.register_fake
        def _(x, *, by=1.0):
            return torch.empty(x.shape, dtype=torch.result_type(x, by))

        shift.register_autograd(lambda ctx, gradient: gradient)

        def reference(x, *, by):
            return x + by

        def samples():
            yield (torch.randn(3, 4),)
            yield {"x": torch.randn(5), "by": 2.0}
        """,
    )
    return folder
