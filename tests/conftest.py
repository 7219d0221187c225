import os
import signal

import pytest
from hypothesis import settings

from opsmith.check import Checker
from opsmith_site.requirements import requirement

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Test processes share the cores, where OpenMP's spinning makes small work ten times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A background job ignores Ctrl-C, and so would the children that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--strict-requirements",
        action="store_true",
        help="fail, rather than skip, a test whose requirement is missing (a GPU aside)",
    )


@pytest.fixture(scope="session")
def require(pytestconfig):
    """Declare what a test needs, by the names that tutorials use."""

    def require(*names):
        for need in map(requirement, names):
            if need.version() is None:
                strict = (
                    pytestconfig.getoption("strict_requirements") and not need.excusable
                )
                stop = pytest.fail if strict else pytest.skip
                stop(f"It needs {need.what}. {need.remedy}")

    return require


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    """Build into an empty cache, under a path that is hard to quote."""
    cache = tmp_path / "caché of builds"
    monkeypatch.setenv("OPSMITH_CACHE", str(cache))
    return cache


@pytest.fixture(scope="session")
def checker():
    """One pair of workers for all tests, as each takes seconds to import its framework."""
    with Checker() as checker:
        yield checker
