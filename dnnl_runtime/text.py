"""Safe display of text that comes from users and files."""


def printable(text: str) -> str:
    """Escape the characters that could start a new line or control a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
