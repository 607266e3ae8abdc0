"""A text or a pair of texts: its identity, its words and its short form."""

import hashlib
import re

Text = str | tuple[str, str]

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:['’-][^\W{_UNSPACED}]+)*|[^\w\s]+")
# A token or a pair of tokens that fewer texts have, such as a name, must leave no trace of its own in the weights.
FEWEST_TEXTS = 3


def text_key(text: Text) -> int:
    """Hash a text, equally for texts that differ only by case and spacing."""
    if isinstance(text, str):
        plain = " ".join(text.casefold().split())
    else:
        plain = "\0".join(" ".join(part.casefold().split()) for part in text)
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest(), signed=True)


def shown(text: Text, limit: int = 300) -> str:
    joined = text if isinstance(text, str) else " ‖ ".join(text)
    return joined if len(joined) <= limit else f"{joined[:limit]}…"
