"""Make text from a capture or a user safe to print."""


def printable(text: str) -> str:
    """Return the text without escapes, line breaks, or characters that reorder what follows."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character.isspace() else "?"
