"""The benchmarks' data files."""

import pytest
import results


@pytest.mark.parametrize(
    ("rounds", "shown"),
    [
        ([1.93, 1.96, 1.90, 1.95, 1.55], ("1.93", "0.03")),
        ([1.2, 1.46, 0.99, 1.27, 1.1], ("1.2", "0.2")),
        ([171, 189, 140, 201, 183], ("180", "20")),
        ([3.14159] * 3, ("3.14", "0.01")),
        ([0.2, 0.3, 5.0, 9.0, 0.1], ("0.3", "5.0")),
    ],
)
def test_a_figure_has_the_digits_that_its_spread_supports(rounds, shown):
    assert results.rounded(rounds) == shown


def test_only_runs_of_the_same_code_are_pooled(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FOLDER", tmp_path)

    def after(rounds, code):
        monkeypatch.setattr(results, "_code", lambda: code)
        results.save("speed", [["Case", "ms"], ["one", results.Timed(rounds)]])
        saved = results.load("speed")
        return saved["runs"], saved["tables"][0][1][1]["rounds"]

    assert after([1, 2], "a") == (1, [1, 2])
    assert after([3], "a") == (2, [1, 2, 3])
    assert after([4], "b") == (1, [4])
