"""Errors that users can put right. Commands print these without a traceback."""

from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in settings or data. The message says what to do."""


class BadFile(UserError):
    """One recording cannot be used. The message is the cause; the caller knows the name."""


class Silent(BadFile):
    def __init__(self) -> None:
        super().__init__("holds nothing but digital silence")


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def bad_files(failures: dict[str, str], things: str = "file(s)") -> str:
    lines = "".join(f"\n  {name} {cause}" for name, cause in sorted(failures.items()))
    return f"{len(failures)} {things} cannot be used:{lines}"


class BadSetting(UserError):
    """The message starts with the setting's name, so that a caller can put its path in front."""
