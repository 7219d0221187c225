"""Run one compilation under ccache, so that copies of a file share their result.

ccache hashes paths, so it would compile the runner again for each new project. A binding, or
an unedited copy of one of Opsmith's files, is therefore compiled through a link in the build
folder, whose name is always the same.
Other files keep their paths, and their `__FILE__`.

Ninja starts this script for every source, so it imports as little as it can.
"""

import os
import sys

_BINDINGS = ("/generated/bindings/torch.cpp", "/generated/bindings/executorch.cpp")
_ORIGINALS = ("template", "pack/frame")


def main(project: str, bundled: str, cache: str, *command: str) -> int:
    os.environ.setdefault("CCACHE_DIR", cache)
    os.environ.setdefault("CCACHE_DEPEND", "1")  # A miss then costs no preprocessing.
    os.environ["CCACHE_BASEDIR"] = ""  # Diagnoses need absolute paths in messages.
    file, name, folder = command[-1], ".opsmith-source", project
    if not _is_copy(file, project, bundled):  # Bundled projects include one another.
        name, folder = ".opsmith-bundled", bundled
    if "-MF" not in command or not file.startswith(f"{folder}/"):
        os.execv(command[0], command)
    try:
        os.symlink(folder, name)
    except FileExistsError:
        pass
    except OSError:  # This file system has no links.
        os.execv(command[0], command)

    words = [_through_link(word, folder, name) for word in command]
    status, messages = _run([*words, f"-fmacro-prefix-map={name}/="])
    link, real = os.fsencode(f"{name}/"), os.fsencode(f"{folder}/")
    sys.stderr.buffer.write(messages.replace(link, real))
    if status == 0:
        with open(command[command.index("-MF") + 1], "r+b") as depfile:
            text = depfile.read().replace(link, _escaped_for_make(real))
            depfile.seek(0)
            depfile.write(text)
            depfile.truncate()
    return status


def _is_copy(file: str, project: str, bundled: str) -> bool:
    if not file.startswith(f"{project}/"):
        return False
    originals = (f"{bundled}/{each}{file[len(project) :]}" for each in _ORIGINALS)
    return file.endswith(_BINDINGS) or any(
        os.path.isfile(each) and _code(file) == _code(each) for each in originals
    )


def _code(file: str) -> list[bytes]:
    """Read a file without the markers of listings, which a new project lacks."""
    with open(file, "rb") as lines:
        markers = (b"// begin:", b"// end:")
        return [line for line in lines if not line.lstrip().startswith(markers)]


def _through_link(word: str, folder: str, link: str) -> str:
    for flag in ("", "-I"):
        if f"{word}/".startswith(f"{flag}{folder}/"):
            return word.replace(folder, link, 1)
    return word


def _run(command: list[str]) -> tuple[int, bytes]:
    """Return a command's exit status and standard error."""
    reading, writing = os.pipe()
    redirect = [(os.POSIX_SPAWN_DUP2, writing, 2)]
    child = os.posix_spawn(command[0], command, os.environ, file_actions=redirect)
    os.close(writing)
    with open(reading, "rb") as pipe:
        messages = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), messages


def _escaped_for_make(path: bytes) -> bytes:
    return path.replace(b"$", b"$$").replace(b" ", rb"\ ").replace(b"#", rb"\#")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
