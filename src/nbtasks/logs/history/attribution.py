"""Give each reply and tool call to one prompt, and to one task or to none."""

from bisect import bisect_right
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtasks.logs.history.replay import LoggedTask, Replay, T, ValueOverTime
from nbtasks.logs.rows import CallRow, Part, PromptRow

_DEEPEST_SUBAGENT = 20


class RowOwners(NamedTuple):
    """For each row: its task, its prompt's place in the session (-1 for none), and its phase."""

    logged_tasks: list[LoggedTask | None]
    prompts: list[int]
    phases: list[str]


class PromptTurn(NamedTuple):
    """A prompt under which the agent made calls, and then answered without being cut short."""

    prompt: PromptRow
    calls: list[CallRow]
    answered: float


class Attribution:
    def __init__(self, session: Part, replay: Replay) -> None:
        self.calls = [call for call in session.calls if call.tool]
        self._session, self._replay = session, replay
        self._prompts = [prompt.at for prompt in session.prompts]
        self._launches = launches(session)
        # A subagent's reply and its calls have the same owner, so it is looked up once.
        self._inherited: dict[tuple[str, float], tuple[LoggedTask | None, int]] = {}
        replies = session.replies
        self.of_calls = self._share([c.reply_at for c in self.calls], [c.agent for c in self.calls])
        self.of_replies = self._share([r.at for r in replies], [r.agent for r in replies])
        for place in [place for place, reply in enumerate(replies) if reply.is_rest]:
            # These tokens belong to the whole prompt, and are not spread over its tasks.
            self.of_replies.logged_tasks[place] = None
            self.of_replies.phases[place] = replay.phase.before(replies[place].at)

    def turns(self) -> list[PromptTurn]:
        prompts = self._session.prompts
        answers = {
            place: reply.at
            for place, reply in zip(self.of_replies.prompts, self._session.replies, strict=True)
            if not reply.agent and not reply.is_rest
        }
        turns = {n: PromptTurn(prompts[n], [], at) for n, at in answers.items() if n >= 0}
        for call, place in zip(self.calls, self.of_calls.prompts, strict=True):
            if turn := turns.get(place):
                turn.calls.append(call)
        cut_short = {place - 1 for place, prompt in enumerate(prompts) if prompt.is_mid_turn}
        interrupts = (note for note in self._session.notes if note.kind == "interrupt")
        cut_short.update(bisect_right(self._prompts, note.at) - 1 for note in interrupts)
        return [
            turn
            for place, turn in turns.items()
            if turn.calls and turn.calls[-1].at < turn.answered and place not in cut_short
        ]

    def absent_subagents(self) -> list[CallRow]:
        """The calls whose subagent ran, and left no reply in this session."""
        if not self._launches:
            return []
        present = {reply.agent for reply in self._session.replies}
        launched = [(agent, call) for agent, calls in self._launches.items() for call in calls]
        seen = {call.id for agent, call in launched if agent in present}
        return [call for _, call in launched if call.is_error is False and call.id not in seen]

    def _share(self, places: list[float], agents: list[str | None]) -> RowOwners:
        phase, order = self._replay.phase, np.array(places)
        prompts = (np.searchsorted(self._prompts, order, "right") - 1).tolist()
        logged_tasks: list[LoggedTask | None] = [None] * len(places)
        if main := self._replay.focus.get((self._session.session, None)):
            logged_tasks = _before(main, order)
        for row in compress(range(len(agents)), agents):
            key = (agents[row] or "", places[row])
            if key not in self._inherited:
                self._inherited[key] = self.owner(*key)
            logged_tasks[row], prompts[row] = self._inherited[key]
        phases = _before(phase, order)
        for row in compress(range(len(logged_tasks)), logged_tasks):
            phases[row] = "in_task"
        return RowOwners(logged_tasks, prompts, phases)

    def owner(self, agent: str | None, at: float) -> tuple[LoggedTask | None, int]:
        """The task and the prompt's place for what an agent did at this point."""
        logged = None
        for _ in range(_DEEPEST_SUBAGENT):
            if logged is None and (focus := self._replay.focus.get((self._session.session, agent))):
                logged = focus.before(at)
            calls = self._launches.get(agent) if agent else None
            if not calls:
                break
            launch = calls[0]
            for later in calls[1:]:  # A subagent can be resumed by another call.
                launch = later if later.at <= at else launch
            agent, at = launch.agent, launch.reply_at
        return logged, bisect_right(self._prompts, at) - 1


def _before(timeline: ValueOverTime[T], places: NDArray[np.float64]) -> list[T]:
    if not timeline.places:
        return timeline.values * len(places)
    return list(map(timeline.values.__getitem__, np.searchsorted(timeline.places, places).tolist()))


def launches(session: Part) -> dict[str, list[CallRow]]:
    """The calls that launched each subagent."""
    calls = [call for call in session.calls if call.kind == "agent"]
    found: dict[str, list[CallRow]] = {}
    if not calls:
        return found
    for call in calls:
        found.setdefault(call.link or call.id, []).append(call)
    first = {row.agent: row.at for row in reversed(session.calls)}
    first.update({row.agent: row.at for row in reversed(session.replies)})
    # With no id in a result, as while it still runs, the open call is the launch.
    unclaimed = [call for call in calls if (call.link or call.id) not in first]
    for agent, at in first.items():
        if agent == "sidechain":  # The oldest clients give all their subagents no id.
            found[agent] = unclaimed
        elif agent and agent not in found:
            running = [call for call in unclaimed if call.at <= at <= (call.end_at or at)]
            found[agent] = running[-1:]
    return found
