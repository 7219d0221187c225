"""Tell readers where to clone from."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util.docutils import SphinxDirective


class InAClone(SphinxDirective):
    """A block of commands, after those that clone the repository."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        url = self.config.repository_url
        start = (
            [f"git clone {shlex.quote(url)} opsmith", "cd opsmith"]
            if url
            else ["# In a clone of Opsmith:"]
        )
        text = "\n".join([*start, *self.content])
        return [nodes.literal_block(text, text, language="sh")]


def remote_of(checkout: Path) -> str:
    """Return the address of the checkout's remote, or nothing if a reader could not use it."""
    if not shutil.which("git") or not (checkout / ".git").exists():
        return ""
    # In a container another user owns the checkout. We run its conf.py, so we trust it.
    trust = f"safe.directory={checkout.resolve()}"
    command = ["git", "-c", trust, "-C", str(checkout), "ls-remote", "--get-url"]
    url = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    # Git takes an address for a local path unless a colon comes before any slash.
    if url.startswith("file:") or not re.match(r"[^/]+:", url):
        return ""
    # CI often clones with a token in the address. SSH needs its user's name.
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def _fall_back_on_remote(app: Sphinx, config: Config) -> None:
    config.repository_url = config.repository_url or remote_of(Path(app.confdir))


def install(app: Sphinx) -> None:
    app.add_config_value("repository_url", "", "env", str)
    app.add_directive("in-a-clone", InAClone)
    app.connect("config-inited", _fall_back_on_remote)
