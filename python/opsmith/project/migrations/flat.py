"""Give a flat operator's code the namespace and the module that any other has."""

import re
from pathlib import PurePosixPath

from opsmith.project import names
from opsmith.project.migrations import merging, references
from opsmith.project.migrations.earlier import FLAT_KERNEL, Earlier

_ROLES = ("reference", "samples", "fake", "gradient")


def module_file(earlier: Earlier) -> str:
    return f"{earlier.package}/operators/{earlier.stem}.py"


def give_own_namespace(earlier: Earlier, texts: dict[str, str]) -> None:
    """Its core was in ``core`` itself, and so were its helpers, which move with it."""
    cpp = {name: text for name, text in texts.items() if name.endswith(references.CPP)}
    kernels = {own.file_for("kernel") for own in earlier.project.operators} - {
        FLAT_KERNEL
    }
    others = "|".join(re.escape(PurePosixPath(name).stem) for name in kernels) or "$^"
    outer, stem = names.cpp_namespace(earlier.package), earlier.stem
    inside = r"\s*(?:::|\{\s*namespace\s)\s*"
    core = rf"\b{outer}{inside}core\b(?!{inside}(?:{others})\b)"
    # Other operators must still find the helpers that they share with it.
    sharing = (
        f"namespace {outer}::core {{ namespace {stem} {{}} using namespace {stem}; }}\n"
    )
    shared = references.included_by(kernels, cpp)
    for name, text in cpp.items():
        if name in shared and (first := re.search(rf"namespace\s+{core}", text)):
            parts = [text[: first.start()], text[first.start() :]]
        else:
            parts = [text]
        texts[name] = sharing.join(
            re.sub(core, rf"\g<0>::{stem}", part) for part in parts
        )


def gather_modules(
    earlier: Earlier, texts: dict[str, str], description: str
) -> dict[str, str]:
    """Put its module among ``texts``, and return the files of those that this replaces."""
    package, imported = earlier.package, earlier.text(earlier.init)
    files = {role: f"{package}/{role}.py" for role in _ROLES}
    unused = {role for role in ("fake", "gradient") if f'".{role}"' not in imported}
    drafts = {role for role, file in files.items() if earlier.is_draft(file)}
    roles = "|".join(_ROLES)
    is_named = re.search(rf"{package}\.({roles}):", description) or any(
        re.search(rf"from (\.|{package}) import .*\b({roles})\b", text)
        for text in texts.values()
    )
    # The first draft of a gradient does what the generated one does.
    is_unedited = drafts | unused >= files.keys() and not is_named
    dropped = drafts if is_unedited else drafts & {"gradient", *unused}
    kept = {
        r: texts[f]
        for r, f in files.items()
        if f in texts and r not in dropped | unused
    }
    merged = None if is_named else merging.merged(kept, package)
    if kept:
        merged = merged and merged.replace(
            f" in {FLAT_KERNEL} ", f" in core/{earlier.stem}.cpp "
        )
        texts[module_file(earlier)] = merged or merging.forwarding(kept, package)
    for role in kept:
        earlier.drafts.pop(files[role], None)
    gone = {
        role: files[role]
        for role in _ROLES
        if role in dropped or (merged and role in kept)
    }
    earlier.doubtful.update(file for role, file in gone.items() if role not in drafts)
    return gone
