"""A text reads the same however it was saved."""
# ruff: noqa: RUF001

import itertools
import unicodedata

import pytest
from tiny_models import byte_tokenizer

from opsmith.aqlm.text import TextError, read_text, token_windows

FRENCH = (
    "Le garçon a mangé une crème brûlée à côté de l'hôtel.\nIl était déjà très tard.\n"
    * 9
)
RUSSIAN = (
    "Мальчик съел пирог рядом с гостиницей.\nБыло уже очень поздно, и все спали.\n" * 9
)
JAPANESE = "少年はホテルの隣でお菓子を食べました。\nもう夜遅くでした。\n" * 9
TURKISH = (
    "Çocuk otelin yanında bir tatlı yedi.\nŞehirdeki ışıklar sönmüştü, herkes yatağındaydı.\n"
    * 9
)
HUNGARIAN = (
    "A fiú a szálloda mellett süteményt evett.\nKéső volt, a hűvös erdőből szél jött.\n"
    * 9
)
GERMAN = (
    "Der Junge aß neben dem Hotel süße Äpfel.\nEs war spät, die Vögel schliefen in den Bäumen.\n"
    * 9
)
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FRENCH, encoding) for encoding in [*UNICODE, "cp1252", "latin-1"]),
        *((RUSSIAN, encoding) for encoding in ["utf-16-le", "cp1251", "koi8_r"]),
        *((JAPANESE, encoding) for encoding in ["utf-16", "shift_jis"]),
        (TURKISH, "cp1254"),
        (HUNGARIAN, "cp1250"),
        (GERMAN, "mac_roman"),
    ],
    ids=lambda value: value[:9],
)
def test_encodings_and_line_ends(tmp_path, text, encoding, newline):
    (tmp_path / "text").write_text(text, encoding, newline=newline)
    assert read_text(tmp_path / "text") == text


def test_a_file_that_was_cut_inside_a_character(tmp_path, caplog):
    (tmp_path / "text").write_bytes(f"{FRENCH}é".encode()[:-1])
    assert read_text(tmp_path / "text") == FRENCH
    assert "ends with part of a character" in caplog.text


@pytest.mark.parametrize("text", ["\ufeffÉté ", FRENCH, RUSSIAN], ids=len)
def test_a_byte_that_does_not_fit_the_rest_is_named(tmp_path, text):
    (tmp_path / "text").write_bytes(text.encode() + b"\xe9 tard")
    with pytest.raises(TextError, match=f"byte 0xE9 at offset {len(text.encode())} "):
        read_text(tmp_path / "text")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    text = "Plain words here.\n" * 20_000 + FRENCH
    (tmp_path / "text").write_text(text, encoding)
    assert read_text(tmp_path / "text") == text


@pytest.mark.parametrize(
    ("encoding", "padding"),
    [
        *itertools.product(["utf-8", "utf-8-sig"], [1, 2, 30]),
        ("cp1252", 1),
        ("cp1252", 2),
    ],
)
def test_nul_padding_is_not_taken_for_utf_16(tmp_path, caplog, encoding, padding):
    padded = FRENCH.replace("\n", "\0" * padding + "\n", 2)
    (tmp_path / "text").write_text(padded, encoding)
    assert read_text(tmp_path / "text") == FRENCH
    assert f"{2 * padding} NUL characters" in caplog.text


def test_accents_that_a_mac_took_apart(tmp_path):
    (tmp_path / "text").write_text(unicodedata.normalize("NFD", FRENCH), "utf-8")
    assert read_text(tmp_path / "text") == FRENCH


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (bytes(range(256)) * 9, "binary"),
        (FRENCH.replace("\n", "\0" * 30, 2).encode("cp1252"), "binary.*UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(TextError, match=cause):
        read_text(tmp_path / "text")


def test_windows_come_from_the_start_or_from_all_over():
    tokenizer, text = byte_tokenizer(), "a" * 500 + "b" * 500
    start = token_windows(tokenizer, text, 4, 2)
    spread = token_windows(tokenizer, text, 4, 2, spread=True)
    assert tokenizer.batch_decode(start) == ["aaaa", "aaaa"]
    assert tokenizer.batch_decode(spread) == ["aaaa", "bbbb"]
    assert len(token_windows(tokenizer, text, 300, 50, spread=True)) == 3
    with pytest.raises(TextError, match="too short: it has 1000 tokens"):
        token_windows(tokenizer, text, 1001)
