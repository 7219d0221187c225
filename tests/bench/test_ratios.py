"""Which ratios count as a result. The times are given, and nothing is measured."""

import pytest

from opsmith.bench import Comparison, Timing
from opsmith.cli.bench import _show_model

STEADY = Timing(1e-3, 0.98e-3, 1.02e-3, 15)


@pytest.mark.parametrize(
    ("kernel", "speedup", "words"),
    [
        (Timing(2e-3, 1.9e-3, 2.1e-3, 15), 0.5, "Your kernel made the model slower"),
        (Timing(5e-4, 4.9e-4, 5.1e-4, 15), 2, "Your kernel made the model faster"),
        (Timing(1.01e-3, 1e-3, 1.05e-3, 15), None, "Noise could explain"),
        (Timing(0.1, 0.002, 33, 15), None, "too noisy"),
    ],
)
def test_a_ratio_is_a_result_only_beyond_the_noise(capsys, kernel, speedup, words):
    model = Comparison("model", 1, "", "executorch", kernel, STEADY)
    assert model.speedup == speedup
    _show_model(model)
    shown = capsys.readouterr().out
    assert words in shown and ("×" in shown) == bool(speedup)
