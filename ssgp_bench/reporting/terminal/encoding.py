"""Output to consoles whose encoding is not UTF-8."""

import codecs
import io
import sys
import unicodedata

_ERROR_HANDLER = "ssgp_bench.transliterate"
_REPLACEMENTS = {
    "±": "+/-", "÷": "/", "×": "x", "·": ".", "–": "-", "—": "-", "−": "-", "∞": "inf", "→": "->", "†": "+",
    "√": "sqrt", "≈": "~", "≤": "<=", "≥": ">=", "∂": "d", "‘": "'", "’": "'", "“": '"', "”": '"',
}  # fmt: skip


def configure_output_streams() -> None:
    """Make stdout and stderr transliterate the characters that their encoding lacks, instead of raising an error."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def transliterate_text(text: str, encoding: str) -> str:
    """`text` as a configured stream with `encoding` writes it. Tables need that to measure their columns."""
    return text.encode(encoding, _ERROR_HANDLER).decode(encoding)


def _transliterate_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    name = unicodedata.name(character, "")
    if name.startswith("GREEK") and "LETTER" in name:
        letter = name.partition("LETTER ")[2].split()[0].replace("LAMDA", "LAMBDA")
        return letter.lower() if character.islower() else letter.capitalize()
    letters = "".join(_REPLACEMENTS.get(part, part) for part in unicodedata.normalize("NFKD", character))
    if letters := letters.encode("ascii", "ignore").decode():  # without accents, and … as three dots
        return f"^{letters}" if name.startswith("SUPERSCRIPT") else letters
    return character.encode("ascii", "backslashreplace").decode()


def _handle_encoding_error(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_transliterate_character, error.object[error.start : error.end])), error.end


codecs.register_error(_ERROR_HANDLER, _handle_encoding_error)
