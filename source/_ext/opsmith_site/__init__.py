"""A Sphinx extension for a tutorial site that reports only what it really ran."""

import shutil
import sys
from pathlib import Path

from filelock import FileLock
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.errors import ConfigError, ExtensionError
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from opsmith import OpsmithError
from opsmith_site import (
    excerpts,
    gallery,
    listings,
    notebooks,
    packed_steps,
    pasting,
    report,
    repository,
)
from opsmith_site.runner import Runner
from opsmith_site.schedule import settle_all
from opsmith_site.stamp import Stamp
from opsmith_site.tutorial import Outcome, Status

logger = logging.getLogger(__name__)


class Site:
    """The state of one build, and the order of its steps."""

    def __init__(self) -> None:
        self.outcomes: dict[Path, Outcome] = {}

    def run_tutorials(self, app: Sphinx) -> None:
        build = Path(app.outdir).parent
        build.mkdir(parents=True, exist_ok=True)
        # Held until the process ends: two builds would share the generated sources.
        self._lock = FileLock(build / "site.lock")
        self._lock.acquire()
        (build / "junit.xml").unlink(missing_ok=True)

        tutorials = gallery.read_tutorials(app)
        only = app.config.tutorial_only
        if not any(only in tutorial.path for tutorial in tutorials):
            names = ", ".join(tutorial.name for tutorial in tutorials)
            raise ConfigError(
                f"No tutorial's path contains {only!r}. There are: {names}"
            )
        if app.config.tutorial_jobs < 0:
            raise ConfigError("The number of tutorials to run at once is negative.")
        try:
            runner = Runner(
                root=Path(app.confdir),
                records=build / "runs",
                strict=app.config.tutorial_strict,
            )
        except OpsmithError as error:
            raise ExtensionError(str(error)) from None
        for outcome in settle_all(
            runner,
            tutorials,
            lambda tutorial: app.config.tutorial_run and only in tutorial.path,
            app.config.tutorial_jobs,
        ):
            self.outcomes[outcome.tutorial.script] = outcome
        report.write_junit(build / "junit.xml", list(self.outcomes.values()))

        self._stamp = Stamp(app, self.outcomes.values())
        if self._stamp.is_current() and (app.srcdir / gallery.FOLDER).is_dir():
            report.summarize(list(self.outcomes.values()), [])
            logger.info("Nothing has changed since the last clean build of the site.")
            sys.exit(0)
        self._stamp.remove()
        # Generated anew each time, so that a deleted tutorial leaves no page behind.
        for stale in (app.srcdir / gallery.FOLDER, app.outdir / gallery.FOLDER):
            shutil.rmtree(stale, ignore_errors=True)

    def write_downloads(self, app: Sphinx, env: BuildEnvironment) -> None:
        for outcome in self.outcomes.values():
            notebooks.write_downloads(app, outcome)

    def finish(self, app: Sphinx, exception: Exception | None) -> None:
        if exception is not None:
            return
        outcomes = list(self.outcomes.values())
        faults = listings.broken(app)
        failed = any(outcome.status is Status.FAILED for outcome in outcomes)
        if app.config.tutorial_strict and not app.config.tutorial_only and not failed:
            faults += listings.never_compiled(app, outcomes)
        report.summarize(outcomes, faults)
        if faults or failed:
            app.statuscode = 1
        elif not app._warncount:
            self._stamp.write()


def _read_every_page(
    app: Sphinx, env: BuildEnvironment, *changes: set[str]
) -> set[str]:
    # Sphinx warns only about pages that it reads, so a second build would pass.
    return env.found_docs


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_config_value("tutorial_only", "", "", str)
    app.add_config_value("tutorial_run", True, "", bool)
    app.add_config_value("tutorial_strict", False, "", bool)
    app.add_config_value("tutorial_time_limit", 600, "", int)
    app.add_config_value("tutorial_jobs", 0, "", int)

    site = Site()
    gallery.install(app, site.outcomes)
    excerpts.install(app, site.outcomes)
    listings.install(app)
    pasting.install(app)
    repository.install(app)
    app.connect("builder-inited", site.run_tutorials, priority=100)
    app.connect("source-read", packed_steps.insert)
    app.connect("env-get-outdated", _read_every_page)
    app.connect("env-updated", site.write_downloads)
    app.connect("build-finished", site.finish, priority=900)
    return {"parallel_read_safe": False, "parallel_write_safe": True}
