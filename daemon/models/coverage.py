"""Whether an encoder was made for the language of some texts, as its tokenizer shows."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from tokenizers import Tokenizer

from habitd.store.wording import is_unspaced, length

MULTILINGUAL = "ibm-granite/granite-embedding-107m-multilingual"
MOST_TEXTS, MOST_CHARACTERS = 500, 1000  # that are looked at
SHORT = range(3, 8)  # letters: longer words are often technical terms, and any vocabulary has "de"
MOST_BROKEN = 0.3  # English vocabularies break up to 0.1 in English, and 0.5 or more elsewhere


def covers(tokenizer: Tokenizer, texts: Iterable[str]) -> bool:
    """Whether the tokenizer has most of the texts' short words whole. True if there are none."""
    sample = (text[:MOST_CHARACTERS] for text in islice(texts, MOST_TEXTS))
    found = Counter(word for text in sample for word in _words(text))
    common = Counter({word: count for word, count in found.items() if not word[0].isupper()})
    if common.total() < found.total() / 5:  # capitals mark no names where every word has them
        common = found
    weights = {word: count * length(word) for word, count in common.items()}
    broken = sum(weight for word, weight in weights.items() if _breaks(tokenizer, word))
    return broken <= MOST_BROKEN * sum(weights.values())


def _words(text: str) -> Iterator[str]:
    """The runs of unspaced scripts, and the short words that are no part of a path or a code."""
    for chunk in unicodedata.normalize("NFC", text).split():
        yield from ("".join(run) for unspaced, run in groupby(chunk, is_unspaced) if unspaced)
        word = chunk.strip(".,;:!?¿¡\"'()")
        letters = all(unicodedata.category(c)[0] in "LM" and not is_unspaced(c) for c in word)
        if letters and len(word) in SHORT:
            yield word


def _breaks(tokenizer: Tokenizer, word: str) -> bool:
    """Whether a word is unknown or split. An unspaced run must be split into single characters."""
    encoded = tokenizer.encode(f" {word.lower()}", add_special_tokens=False)
    pieces = [tokenizer.decode([id]) for id in encoded.ids[: sum(encoded.attention_mask)]]
    unknown = getattr(tokenizer.model, "unk_token", None) in encoded.tokens
    most = max(len(word) - 1, 1) if is_unspaced(word) else 1
    return unknown or sum(bool(piece.strip()) for piece in pieces) > most
