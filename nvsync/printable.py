"""Keeps users' text from acting on a terminal."""


def printable(text: str, sparing: str = "") -> str:
    """Control characters and stray bytes are spelled as Python would."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in sparing else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return printable(text.replace("\r\n", "\n"), sparing="\n\t")
