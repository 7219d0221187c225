import gc
import importlib
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

from opsmith.check import Checker
from opsmith.system.forking import ForkServers
from opsmith.system.paths import cache_dir
from opsmith_site.requirements import requirement

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Test processes share the cores, where OpenMP's spinning makes small work ten times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A test with a build cache of its own still shares compiled files with the others.
os.environ.setdefault("CCACHE_DIR", str(cache_dir() / "ccache"))

# Each full collection walks all of PyTorch.
gc.set_threshold(100_000)

# A background job ignores Ctrl-C, and so would the children that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--strict-requirements",
        action="store_true",
        help="fail, rather than skip, a test whose requirement is missing (a GPU aside)",
    )
    parser.addoption("--clang", action="store_true", help="build all C++ with clang++")


def pytest_collection_finish():
    if "torch" in sys.modules:
        importlib.import_module("opsmith._upstream.hastening").hasten_export()


def pytest_configure(config):
    if config.getoption("clang"):
        os.environ["CXX"] = "clang++"
    # Every test's checks and commands, in every worker, share the same imports.
    servers = ForkServers()
    os.environ.update(servers.variables)
    config.add_cleanup(servers.close)


def pytest_ignore_collect(collection_path, config):
    is_for_clang = collection_path == Path(__file__).with_name("clang")
    return True if is_for_clang and not config.getoption("clang") else None


def pytest_collection_modifyitems(items, config):
    """Start the slowest files first, so that no core waits at the end."""
    if not config.getoption("clang"):
        items[:] = [item for item in items if not item.get_closest_marker("clang_only")]
    tests = Counter(item.path for item in items)
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path] / tests[item.path])


def pytest_runtest_logstart(location):
    """Tell scripts/measure_time.py whose time this is."""
    if "OPSMITH_PROFILE" in os.environ and "PYTEST_XDIST_WORKER" in os.environ:
        label = Path(f"{os.environ['OPSMITH_PROFILE']}.{os.getpid()}")
        label.write_text(location[0])
        os.environ["OPSMITH_PROFILE_LABEL"] = str(label)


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


@pytest.fixture(scope="session", autouse=True)
def compiler(pytestconfig, require):
    if pytestconfig.getoption("clang"):
        require("program:clang++")


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    """Build into an empty cache, under a path that is hard to quote."""
    cache = tmp_path / "caché of builds"
    monkeypatch.setenv("OPSMITH_CACHE", str(cache))
    return cache


@pytest.fixture(scope="session")
def checker():
    with Checker() as checker:
        yield checker
