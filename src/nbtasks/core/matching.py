"""Tell which of two lists' subjects mean the same task, as when a todo list is sent again."""

import re
from collections.abc import Callable, Mapping

from nbtasks.core.task import FINISHED, Status, Task

_SIMILAR = 0.6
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
        return max(share, _SIMILAR)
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
            if score >= _SIMILAR and allowed(other, place):
                candidates.append((-score, abs(other - place), place, other))
    pairs: dict[int, tuple[int, float]] = {}
    taken = set()
    for score, _, place, other in sorted(candidates):
        if place not in pairs and other not in taken:
            pairs[place] = (other, -score)
            taken.add(other)
    return pairs


def match_todos(
    listed: list[Task], former: list[Task], items: list[tuple[str, str]]
) -> dict[int, Task]:
    """The known task that each (subject, status) item stands for, by the item's place."""
    matches: dict[int, Task] = {}
    # After a finished plan, a step such as "Run the tests" in a different plan is new work.
    subjects = {subject for subject, _ in items}
    is_new_plan = all(task.status in FINISHED for task in listed) and not all(
        task.subject in subjects for task in listed
    )
    free = _take(matches, listed, items, by_status=True)
    if not is_new_plan:
        free = _take(matches, free, items, by_status=False)
    if len(matches) < len(items):
        _take(matches, [t for t in former if t.status in FINISHED], items, by_status=True)
        _take(matches, [t for t in former if t.status == Status.DELETED], items, by_status=False)
    reworded = pair_similar(
        {place: task.subject for place, task in enumerate(free)},
        {place: item[0] for place, item in enumerate(items) if place not in matches},
        lambda old, new: free[old].status not in FINISHED or free[old].status == items[new][1],
    )
    matches.update({new: free[old] for new, (old, _) in reworded.items()})
    return matches


def _take(
    matches: dict[int, Task], tasks: list[Task], items: list[tuple[str, str]], *, by_status: bool
) -> list[Task]:
    """Match open items to tasks with the same subject, in order. Returns the tasks left over."""
    if not tasks:
        return tasks
    queues: dict[tuple[str, str], list[Task]] = {}
    for task in reversed(tasks):
        queues.setdefault((task.subject, task.status if by_status else ""), []).append(task)
    for place, (subject, status) in enumerate(items):
        if place not in matches and (queue := queues.get((subject, status if by_status else ""))):
            # Among tasks with equal subjects, the open one is the later.
            matches[place] = queue.pop(0 if by_status and status == Status.PENDING else -1)
    taken = {task.id for task in matches.values()}
    return [task for task in tasks if task.id not in taken]
