"""Bring a lock of format 1 to format 2.

Its digests leave out white space, so they cannot tell "a b" from "ab". They can confirm that
a file which is rendered again is the one that was written, and that has an exact digest.
"""

from dataclasses import replace
from typing import Any

from opsmith.project.description import Project
from opsmith.project.dtypes import DTYPES
from opsmith.project.entry import FLAT, Entry
from opsmith.project.lock import FORMAT, Lock, content_digest, loose_digest
from opsmith.scaffold.blueprint import blueprints
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.files import read_if_any, without_markers
from opsmith.scaffold.rendering import Renderer

# No file has this digest, so the file counts as edited.
_UNKNOWN = ""


def relocked(project: Project) -> tuple[Lock, set[str]]:
    """Return the lock, and the glue that it calls unedited without proof."""
    lock = project.lock
    if lock.format == FORMAT:
        return lock, set()
    loose, exact, doubtful = lock.generated | lock.drafts, {}, set()
    for name, text in _rendered_again(project).items():
        if loose_digest(text.encode()) == loose.get(name):
            exact[name] = content_digest(text.encode())
    for name in lock.generated.keys() - exact.keys():
        content = read_if_any(project.folder / name)
        if content is not None and loose_digest(content) == loose[name]:
            exact[name] = content_digest(content)
            doubtful.add(name)
    generated, drafts = (
        {name: exact.get(name, _UNKNOWN) for name in names}
        for names in (lock.generated, lock.drafts)
    )
    return Lock(generated, drafts, lock.operators), doubtful


def _rendered_again(project: Project) -> dict[str, str]:
    package = project.table["python"]["module"]
    try:
        entries = [_earlier_entry(project, record) for record in project.lock.operators]
        rendering = Renderer(blueprints(entries, package), package).render()
    except (ScaffoldError, LookupError, ValueError):  # Then nothing is confirmed.
        return {}
    return without_markers(rendering.glue | rendering.drafts)


def _earlier_entry(project: Project, record: dict[str, Any]) -> Entry:
    """Work out the entry that a record came from, which may have changed since."""
    for entry in project.entries:
        if entry.digest == record["entry"]:
            return entry
    check, compute = record["check"], record["declarations"][1]
    pairs = zip(project.entries, project.operators, strict=False)
    now = next(
        (entry for entry, own in pairs if str(own.operator) == check["operator"]),
        Entry(""),
    )
    dtypes = {name: tuple(choices) for name, choices in record["dtypes"].items()}
    for name, stated in now.dtypes.items():
        # The record has the dtypes of a tensor, but not whose it follows.
        if len(dtypes.get(name, ())) > 1 and not set(stated) <= DTYPES.keys():
            dtypes[name] = stated
    return replace(
        now,
        schema=record["schema"],
        dtypes=dtypes,
        scratch="Scratch " in compute,
        parallel="Parallel& " in compute,
        bounded=tuple(record["bounded"]),
        gradient_of=check.get("gradient_of", ""),
        layout=FLAT * ("reference" not in check),
    )
