"""Work out a text's encoding from its bytes."""

import codecs
import contextlib
import re

from opsmith.aqlm.extra import require_llm_extra

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_LEGACY = (
    *("cp1252", "cp1250", "iso8859_2", "cp1251", "koi8_r", "cp866", "cp1253"),
    *("cp1254", "cp1255", "cp1256", "cp1257", "cp874", "mac_roman", "cp850"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
# An unassigned byte, four accents in a row, or a symbol such as ³ inside a word.
_FOREIGN_TO_CP1252 = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xc0-\xff]{4}|[a-z][\x88\x8e\xa4-\xa9\xb3\xb6\xb9\xbc-\xbf][a-z]"
)
_ONE_BYTE_SPACE = re.compile(rb"[^\0] [^\0]")
_SAMPLE = 1 << 16


def decode(data: bytes) -> str:
    """Return the text that ``data`` holds, or raise ``ValueError`` with the reason."""
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "")
    if marked in ("", "utf-8") and _has_one_byte_spaces(data[:_SAMPLE]):
        data = data.replace(b"\0", b"")  # Padding, which could pass for UTF-16.
    encoding = marked or _unmarked_encoding(data)
    text = data.decode(encoding, "ignore" if encoding == "utf-8" else "strict")
    if _is_binary(text[:_SAMPLE]):
        raise ValueError("it holds binary data")
    return text


def _has_one_byte_spaces(data: bytes) -> bool:
    return 20 * len(_ONE_BYTE_SPACE.findall(data)) > len(data) - data.count(0)


def _is_binary(text: str) -> bool:
    return "\0" in text or 100 * len(_CONTROL.findall(text)) > len(text)


def _unmarked_encoding(data: bytes) -> str:
    if _is_binary(data[:_SAMPLE].decode("latin-1")):
        return _wide_encoding(data)
    # A file that was cut inside a character is UTF-8 all the same.
    good = data.decode("utf-8", "ignore")
    stray = len(data) - len(good.encode())
    if 4 * stray <= len(good.encode()) - len(good):
        return "utf-8"
    # Detectors confuse the Latin code pages, and this one is by far the commonest.
    return _legacy_encoding(data) if _FOREIGN_TO_CP1252.search(data) else "cp1252"


def _wide_encoding(data: bytes) -> str:
    """Find the form of UTF-16 or UTF-32 in which the bytes have spaces or lines."""
    gaps = {}
    for name in _WIDE:
        with contextlib.suppress(UnicodeDecodeError):
            text = data.decode(name)[:_SAMPLE]
            found = sum(map(text.count, " \r\n"))
            if 1000 * found > len(text):
                gaps[name] = found / len(text)
    if not gaps:
        raise ValueError("it holds binary data")
    return max(gaps, key=gaps.__getitem__)


def _legacy_encoding(data: bytes) -> str:
    require_llm_extra()
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=list(_LEGACY)).best()
    if best is None:
        raise ValueError("its encoding is not clear. Save it as UTF-8")
    return best.encoding
