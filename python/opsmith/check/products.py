"""What the build hands to the later stages."""

from dataclasses import dataclass, field


@dataclass
class Products:
    """The files that the later stages load and run."""

    torch: list[str] = field(default_factory=list)
    executorch: list[str] = field(default_factory=list)
    runner: str | None = None
    #: The PyTorch library once more, with cores that count their branches.
    coverage: str | None = None
    #: The libraries that CMake was told to link to the runner.
    runner_libraries: list[str] = field(default_factory=list)
    #: The folder that holds those that CMake built.
    folder: str | None = None
    #: Where setup.py put the Python packages that it built.
    packages: str | None = None
    #: Every source and header that was compiled.
    sources: list[str] = field(default_factory=list)
