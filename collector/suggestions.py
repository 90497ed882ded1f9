"""The ends of messages about a name that is not known."""

from collections.abc import Collection, Iterable


def did_you_mean(word: str, choices: Collection[str]) -> str:
    """Return ". Did you mean CHOICE?", to end a message about an unknown `word`. Empty if no choice is similar.

    If no choice is similar as a whole, only the last parts of dotted names are compared. That finds a key that was
    put in the wrong table.
    """
    import difflib

    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.8)
    if not matches:
        by_last_part = {choice.rpartition(".")[2]: choice for choice in sorted(choices, reverse=True)}
        parts = difflib.get_close_matches(word.rpartition(".")[2], by_last_part, n=1, cutoff=0.6)
        matches = [by_last_part[part] for part in parts]
    return f". Did you mean {matches[0]}?" if matches else ""


def valid_names(choices: Iterable[str]) -> str:
    return f". Valid names: {', '.join(choices)}"
