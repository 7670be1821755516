"""`UserError`, which the command line prints without a traceback, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """An error in the user's input or configuration. The message names the cause and the fix."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name` in `valid_names`, or else with all of them."""
    choices = sorted(valid_names)
    if matches := get_close_matches(name, choices, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "It takes no options."


def format_truncated_list(items: Iterable[object], max_count: int = 3) -> str:
    """Join the first `max_count` of `items`, and append the number omitted."""
    texts = [str(name) for name in items]
    return ", ".join(texts[:max_count]) + (
        f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    )
