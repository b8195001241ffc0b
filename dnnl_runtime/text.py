"""Showing what users and files wrote."""


def printable(text: str) -> str:
    """With escapes for whatever could start a line or steer a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
