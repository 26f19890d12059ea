"""Tell which of two lists' subjects mean the same task."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

SIMILAR = 0.6
_FILLER = frozenset(("a", "an", "and", "for", "in", "of", "on", "the", "to", "with"))
# A word that this many subjects share cannot single one out, and trying it would be quadratic.
_COMMON = 50


def words(subject: str) -> frozenset[str]:
    """The words that carry meaning. Scripts without spaces count by character."""
    found = re.findall(r"[^\W\u3040-\u9fff]+|\w", subject.casefold())
    stems = (word.removesuffix("s") or word for word in found if word not in _FILLER)
    return frozenset(stems) or frozenset(found)


def similarity(a: frozenset[str], b: frozenset[str]) -> float:
    """The share of words in common, from 0 to 1."""
    shared = len(a & b)
    if not shared:
        return 0.0
    share = 2 * shared / (len(a) + len(b))
    if shared > 1 and shared == min(len(a), len(b)):  # Words were only added.
        return max(share, SIMILAR)
    # "Step 1" and "Step 2" are siblings, however much else they share.
    renumbered = any(map(str.isdigit, a - b)) and any(map(str.isdigit, b - a))
    return share / 2 if renumbered else share


def pair_similar(
    old: Mapping[int, str],
    new: Mapping[int, str],
    allowed: Callable[[int, int], bool] = lambda old, new: True,
) -> dict[int, tuple[int, float]]:
    """Pair subjects by position, closest first: the old position and the score for a new one."""
    if not old or not new:
        return {}
    old_words = {place: words(subject) for place, subject in old.items()}
    holders: dict[str, list[int]] = {}
    for place, found in old_words.items():
        for word in found:
            holders.setdefault(word, []).append(place)
    candidates = []
    for place, subject in new.items():
        found = words(subject)
        rare = (holders[word] for word in found if 0 < len(holders.get(word, ())) <= _COMMON)
        for other in {other for places in rare for other in places}:
            score = similarity(old_words[other], found)
            if score >= SIMILAR and allowed(other, place):
                candidates.append((-score, abs(other - place), place, other))
    pairs: dict[int, tuple[int, float]] = {}
    taken = set()
    for score, _, place, other in sorted(candidates):
        if place not in pairs and other not in taken:
            pairs[place] = (other, -score)
            taken.add(other)
    return pairs
