import random

import pytest
from click.testing import CliRunner
from tiny_models import dense_model, quantized_model

from opsmith.cli import main


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return dense_model(tmp_path_factory.mktemp("dense"))


@pytest.fixture
def checkpoint(tmp_path):
    return quantized_model(tmp_path / "checkpoint")


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    generator = random.Random(0)
    words = ["café", "the", "Quantum", "zebra", "of", "1984,", "jumps", "why?", "\n"]
    file = tmp_path_factory.mktemp("text") / "text.txt"
    file.write_text(" ".join(generator.choices(words, k=1000)), encoding="utf-8")
    return file


@pytest.fixture
def aqlm():
    """Run `opsmith aqlm`, and insist on its exit status."""

    def run(*words, status=0, stdin=None):
        result = CliRunner().invoke(
            main, ["aqlm", *map(str, words)], input=stdin, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return run
