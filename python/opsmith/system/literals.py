"""A user's text or number as a literal of each language that Opsmith writes. Text stays text."""

import json
import re


def cmake_string(value: str | bool) -> str:
    """CMake expands nothing between brackets."""
    text = ("ON" if value else "OFF") if isinstance(value, bool) else value
    marks = "=" * (text.count("=") + 1)
    return f"[{marks}[{text}]{marks}]"


def cpp_string(text: str) -> str:
    plain = re.sub(r'(["\\])|(?<=\?)(\?)', lambda match: "\\" + match[0], text)
    escaped = (
        chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in plain.encode()
    )
    return f'"{"".join(escaped)}"'


def kotlin_string(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False).replace("$", r"\$")
    return re.sub(
        r"\\(.)", lambda found: r"\u000c" if found[1] == "f" else found[0], quoted
    )


def swift_string(text: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        known = {"\n": r"\n", "\t": r"\t", "\r": r"\r", '"': r"\"", "\\": r"\\"}
        return known.get(found[0], f"\\u{{{ord(found[0]):x}}}")

    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', escaped, text) + '"'


def cpp_number(value: float) -> str:
    limits = "std::numeric_limits<double>::"
    infinity = f"{limits}infinity()"
    return _number(value, infinity, f"-{infinity}", f"{limits}quiet_NaN()")


def kotlin_number(value: float) -> str:
    return _number(
        value, "Double.POSITIVE_INFINITY", "Double.NEGATIVE_INFINITY", "Double.NaN"
    )


def swift_number(value: float) -> str:
    return _number(value, "Double.infinity", "-Double.infinity", "Double.nan")


def _number(value: float, highest: str, lowest: str, nan: str) -> str:
    text = str(value).lower()  # A bool is true or false in each.
    return {"inf": highest, "-inf": lowest, "nan": nan}.get(text, text)


def markdown_cell(text: str) -> str:
    plain = re.sub(r"[`\s]", " ", text).replace("|", r"\|")
    return f"`{plain}`" if text else ""
