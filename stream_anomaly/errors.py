"""The error that users can mend themselves."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or config. The message is one line that names the cause and, where there is one, the fix."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, or else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    if nearest := get_close_matches(name.casefold(), choices, n=1):
        return f"did you mean {choices[nearest[0]]!r}?"
    names = list(choices.values())
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
