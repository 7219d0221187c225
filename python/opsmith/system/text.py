"""Users' files as text."""

import codecs
import logging
import re

_log = logging.getLogger(__name__)


def decode(data: bytes, name: str) -> str:
    """Return the text in the file ``name``, with ``\\n`` line ends, or raise ``ValueError``."""
    import chardet  # It takes a tenth of a second, which `--help` should not pay.

    # All of it, since the first accent may come late.
    encoding = chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise ValueError("it holds binary data. Save it as plain text, in UTF-8")
    # One stray byte makes chardet take UTF-8 for a code page, which garbles every accent.
    accents = re.sub("[\0-\x7f]+", "", data.decode(errors="replace"))
    if 2 * accents.count("\ufffd") < len(accents) and encoding[:3].lower() != "utf":
        encoding = "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        text = decoder.decode(data)
    except UnicodeDecodeError as error:
        offset = len(data) - len(error.object) + error.start
        raise ValueError(
            f"it looks like {encoding}, but the byte 0x{data[offset]:02X} at offset "
            f"{offset} is not. Correct that, and save it in UTF-8"
        ) from None
    # Neither of these is text, so the rest means the same without them.
    if decoder.getstate()[0]:
        _log.warning("%s ends with part of a character, which is left out.", name)
    if padding := text.count("\0"):
        _log.warning("%s has %d NUL characters, which are left out.", name, padding)
    return with_unix_line_ends(text.replace("\0", ""))


def with_unix_line_ends(text: str) -> str:
    return re.sub(r"\r*\n|\r", "\n", text)
