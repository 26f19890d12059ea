"""One run over a list of items: what to start next, and what came of it."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TextIO

from tqdm import tqdm

from nbtasks.board import attempts, checks, claims, results
from nbtasks.board.access import Access
from nbtasks.board.claims import Item, caller_of, keep_lease_renewed
from nbtasks.board.ledger import ledger_of
from nbtasks.board.limits import fitted
from nbtasks.board.lookup import quoted
from nbtasks.board.mapping import notice_stream
from nbtasks.board.mapping.admission import Admission, Backoff
from nbtasks.board.mapping.call import ItemCall, ItemEnding, Surroundings
from nbtasks.board.mapping.items import Items, function_name, note_changes
from nbtasks.board.mapping.versions import Code, Preparation, without_old_notes
from nbtasks.board.record import MapItem, Record
from nbtasks.board.scope import UNMETERED
from nbtasks.board.store import maps, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput, NbtasksError, describe_error
from nbtasks.core.events import Role
from nbtasks.core.result_data import Result
from nbtasks.core.task import FINISHED, Status, Task
from nbtasks.core.text import inert, one_line
from nbtasks.meter.scope import recording

# Quick items share one rendering of the task file, in which their map is a single line.
_FILE_LAG_SECONDS = 0.25
# The position above every task.
_TOP = float("-inf")


def _runs_alone(record: Record | None) -> bool:
    """If its next crash would fail it, so that it cannot be blamed for another's."""
    return record is not None and record.crashes >= attempts.MAX_CRASHES - 1


class Batch:
    """An item is claimed only as it starts, so until then people and other runs can change it."""

    def __init__(
        self,
        access: Access,
        code: Code,
        items: Items,
        *,
        retries: int,
        budget: float | None,
        redo: str | None,
    ) -> None:
        self._access, self._code, self._items, self._retries = access, code, items, retries
        self._caller, self._backoff = claims.Caller(), Backoff()
        self.admission = Admission(access)
        if recording() == "off" and (budget is not None or self.admission.scope.has_budget()):
            raise InvalidInput(UNMETERED)
        access.engine.callers.add(self._caller)
        ledger_of(access.engine).flush()
        # Which results stand follows from the code, so it is not for the caller's role to decide.
        self._agenda = agenda = access.write(
            lambda tx: Preparation(tx, access.plan, code, redo).run(items, budget is not None),
            access.author._replace(role=Role.ENGINE),
        )
        stream = notice_stream()
        _say(*agenda.news, stream=stream)
        if budget is not None:
            self.admission.limit(f"map:{agenda.version.id}", budget, agenda.spent)
        self.around = Surroundings(self.admission.scope)
        # By token.
        self.running: dict[str, Item] = {}
        # The rest is by task id.
        self._given = agenda.given
        self._ended: Counter[str] = Counter()
        self._stopped: dict[str, str | None] = {}
        self._with_losses: dict[str, ItemEnding] = {}
        # Where the search for a ready item resumes, as of event `_seq`.
        self._position, self._seq = _TOP, 0
        self._began: float | None = None
        self._file_timer: threading.Timer | None = None
        is_watched = stream is sys.stdout or (stream is not None and stream.isatty())
        self._bar = tqdm(
            desc=inert(function_name(code.function)),
            total=agenda.n_to_run,
            unit="item",
            delay=1,
            mininterval=0.5 if is_watched else 10,
            leave=False,
            file=stream,
            disable=bool(access.engine.panels),
        )

    def step(self, endings: Sequence[ItemEnding], width: int) -> list[ItemCall]:
        """In one commit, save what has ended, and start items until `width` are running."""
        for ending in endings:
            self._hear_of(ending, width)
        if endings:
            ledger_of(self._access.engine).flush()
        if width:
            room = self.admission.room(width, len(self.running) - len(endings))
            width = self._backoff.narrowed(room)
        over = {ending.token for ending in endings}
        busy = {item.task.id for token, item in list(self.running.items()) if token not in over}
        find_next = partial(self._next, after=self._position, busy=busy)
        if not endings and (len(busy) >= width or not self._access.read(find_next)):
            return []
        author = self._access.author.at_work()
        tokens = [os.urandom(8).hex() for _ in range(min(width, len(self._given)) - len(busy))]

        def change(tx: Transaction) -> tuple[list[Record], list[Item], float, int]:
            tx = tx.by(author)
            # A note makes nothing ready, and items write many.
            is_as_left = self._seq and not tx.store.has_more_than_notes(self._seq)
            ended = [self._end(tx, ending) for ending in endings]
            frees_others = any(tx.store.has_dependents(record.task.id) for record in ended)
            position = self._position if is_as_left and not frees_others else _TOP
            return ended, *self._start(tx, tokens, position, busy), tx.head.seq

        self._stopped.update(
            (self.running[e.token].task.id, e.result) for e in endings if e.status is None
        )
        try:
            ended, started, self._position, self._seq = self._access.engine.write(
                change, quiet=self._access.quiet, with_file=False
            )
            self.running.update((item.token, item) for item in started)
        except BaseException:  # It may have committed, which would leave the task held.
            self._release(tokens, "it was interrupted as it was taken", crashed=False)
            raise
        self._write_file_soon()
        for ending, record in zip(endings, ended, strict=True):
            self._forget(ending, record.task)
        caller_of.update((item.token, self._caller) for item in started)
        if started:
            keep_lease_renewed(self._access.engine)
            self._began = self._began or time.monotonic()
        function, given, allow = self._code.function, self._given, self.admission.allow
        return [
            ItemCall(function, given[item.task.id].value, item, self.around, allow(item.token))
            for item in started
        ]

    def _start(
        self, tx: Transaction, tokens: list[str], position: float, busy: set[str]
    ) -> tuple[list[Item], float]:
        """A ready item for each token, from this position on, and the position of the last."""
        started: list[Item] = []
        if len(busy) == 1 and _runs_alone(tx.store.get(*busy)):
            return started, position
        for token in tokens:
            record = self._next(tx.store, position, busy)
            if record is None or (_runs_alone(record) and (busy or started)):
                break
            position = record.position
            record = attempts.start(tx, self._made_ready(tx, record), token, supervised=True)
            started.append(Item(tx.head.board, record.task, token))
            if _runs_alone(record):
                break
        return started, position

    def _write_file_soon(self) -> None:
        if self._file_timer is None and self._access.engine.file:
            self._file_timer = timer = threading.Timer(_FILE_LAG_SECONDS, self._write_file)
            timer.start()

    def _write_file(self) -> None:
        """Also lets go of the released items. What fails is left to the board's next write."""
        timer, self._file_timer = self._file_timer, None
        if timer:
            timer.cancel()
        with suppress(NbtasksError):
            self._access.engine.write(lambda tx: None, self._access.language, quiet=True)

    def _hear_of(self, ending: ItemEnding, width: int) -> None:
        task_id = self.running[ending.token].task.id
        self.admission.count(task_id, ending)
        if ending.status == Status.COMPLETED:
            self._backoff.succeeded()
        elif ending.status == Status.FAILED:
            tries = self._ended[task_id] + 1
            if seconds := self._backoff.failed(task_id, tries, ending.pushback, width):
                self._bar.clear()
                _say(f"The server asks for fewer requests. No item starts for {seconds:,.0f} s.")

    def _made_ready(self, tx: Transaction, record: Record) -> Record:
        """With the version that it is about to run under, which starting it saves."""
        version = self._agenda.version
        item = MapItem(version.function, self._given[record.task.id].key, version.id)
        if record.item and record.item[:3] == item[:3] and record.item.since is not None:
            return without_old_notes(tx, record)
        spent = usage.account(tx.store, usage.account_of_task(record.task.id)).spent
        item = item._replace(since=tx.head.seq, spent_before=spent)
        return without_old_notes(tx, record._replace(item=item))

    def _ready(self, store: Store, after: float, busy: set[str]) -> Iterator[str]:
        for task_id in store.ready_items(self._access.plan, self._agenda.version.function, after):
            if task_id in self._given and not (task_id in busy or task_id in self._stopped):
                yield task_id

    def _next(self, store: Store, after: float, busy: set[str]) -> Record | None:
        """Items that wait to be tried again get their turn once the search comes round."""
        for position in dict.fromkeys((after, _TOP)):
            for task_id in filter(self._backoff.is_due, self._ready(store, position, busy)):
                return store.get(task_id)
        return None

    def is_agents(self, ending: ItemEnding) -> bool:
        """Whether an agent says that the item is completed, so that its checks apply."""
        by_agent = ending.agent is not None or self._access.author.role == Role.AGENT
        return by_agent and ending.status == Status.COMPLETED

    def judged(self, ending: ItemEnding) -> ItemEnding:
        """Run the checks that are due, with the board unlocked."""
        if self.is_agents(ending):
            task_id = self.running[ending.token].task.id
            record = self._access.read(lambda store: store.get(task_id))
            if record and (record.task.check or ending.check):
                ending.verdict = checks.run(self._access, task_id, ending.result, ending.check)
        return ending

    def _end(self, tx: Transaction, ending: ItemEnding) -> Record:
        token, status, result = ending.token, ending.status, ending.result
        task = self.running[token].task
        record = tx.store.get(task.id)
        if record is None:  # A backup was restored meanwhile.
            return Record(task)
        if (item := record.item) and record.token == token:
            seconds = (item.seconds or 0.0) + ending.seconds
            record = tx.set_state(record, item=item._replace(seconds=seconds))
        if status == Status.COMPLETED:
            record, refusal = self._complete(tx, record, ending)
            if refusal is None:
                # With a named version, what the function does must not happen twice unasked.
                if _is_lost(result) and self._code.name is None:
                    maps.forbid_reuse(tx.store, task.id, self._agenda.version.id)
                return record
            status, result = Status.FAILED, fitted(refusal)
        is_ours = record.token == token and record.holder
        if status is None and is_ours and self.admission.refusal:
            return attempts.let_go(tx, record)
        if status is None:
            reason = result or "it was stopped"
            return attempts.interrupt(tx, record, reason, crashed=False) if is_ours else record
        if is_ours and self._ended[task.id] < self._retries:
            record = tx.note(record, ending.traceback or result or "It failed.")
            return attempts.let_go(tx, record)
        record = tx.note(record, ending.traceback) if ending.traceback else record
        return attempts.finish(tx, record, token, status, result).record

    def _complete(
        self, tx: Transaction, record: Record, ending: ItemEnding
    ) -> tuple[Record, str | None]:
        """The task, and what its check said if that failed."""
        author, verdict, token, result = tx.author, ending.verdict, ending.token, ending.result
        why = "" if verdict else "It was set as the item ended."
        if ending.agent is not None:
            author = author._replace(role=Role.AGENT, actor=ending.agent, via="tools")
        outcome = attempts.finish(
            tx.by(author),
            record,
            token,
            Status.COMPLETED,
            result,
            verdict,
            stays=True,
            why_unchecked=why,
        )
        record = outcome.record
        if outcome.refusal and outcome.refusal.code == attempts.CHECK_FAILED:
            return record, f"Its check failed.\n{verdict.output if verdict else ''}".rstrip()
        if record.token == ending.token and record.holder:
            record = attempts.let_go(tx, record)
        return record, None

    def _forget(self, ending: ItemEnding, task: Task) -> None:
        self._ended[task.id] += 1
        self._bar.update(task.status in FINISHED)
        self._with_losses.pop(task.id, None)
        if isinstance(ending.result, Result) and ending.result.losses:
            self._with_losses[task.id] = ending
        for tell in self.running.pop(ending.token).on_end:
            tell(task)

    def is_over(self) -> bool:
        """Whether no item is ready or running, here or in another run."""

        def is_worked_on(record: Record) -> bool:
            caller = caller_of.get(record.token or "")
            is_active = record.is_held and not record.task.waiting
            is_elsewhere = caller is None or caller.works_elsewhere()
            return record.task.id in self._given and is_active and is_elsewhere

        def has_work(store: Store) -> bool:
            running = store.running(self._access.plan)
            return any(map(is_worked_on, running)) or any(self._ready(store, _TOP, set()))

        return not self.running and bool(self.admission.refusal or not self._access.read(has_work))

    def give_up(self, tokens: Iterable[str], error: BaseException, *, crashed: bool) -> None:
        """Have these items handed out again."""
        reason = f"its map ended in {fitted(describe_error(error), 300)}"
        self._release(tokens, reason, crashed=crashed)
        self._write_file()

    def _release(self, tokens: Iterable[str], reason: str, *, crashed: bool) -> None:
        for token in list(tokens):
            self._access.engine.releases.append(attempts.Release(token, reason, crashed))

    def close(self) -> None:
        """However the run ends, note how long it took and what it did to its own variables."""
        self._bar.close()
        self.admission.close()
        if self._began is None:
            return
        self._write_file()
        seconds, changed = time.monotonic() - self._began, self._code.changed_by_run()
        note_changes(self._code.function, self._items.given)

        def save(store: Store) -> None:
            maps.add_seconds(store, self._agenda.version.id, seconds)
            if changed:
                self._code.remember(store, self._access.plan, changed)

        with suppress(NbtasksError):  # At worst, the next run sees a change.
            self._access.engine.maintain(save)

    def outcome(self) -> list[Record]:
        """The items' tasks in the items' order, with the values that only this run has."""
        found = self._access.read(lambda store: list(map(store.get, self._given)))
        records = list(filter(None, found))
        _say(*dict.fromkeys((self.admission.refusal, *self._stopped.values())))
        if failed := [record.task for record in records if record.task.status == Status.FAILED]:
            _say(_failures(failed, len(records)))
        warned: set[str] = set()
        for position, record in enumerate(records):
            task = record.task
            if task.status == Status.DELETED or self._is_another_runs(record):
                task = task._replace(data=None)  # Its row only keeps the others beside their items.
            elif (ending := self._with_losses.get(task.id)) and task.data is not None:
                task = task._replace(data=dict(task.data) | ending.unkept)
                if isinstance(ending.result, Result) and ending.result.losses.keys() - warned:
                    warned.update(ending.result.losses)
                    results.warn_of_loss(task, ending.result, 5)
            records[position] = record._replace(task=task)
        return records

    def _is_another_runs(self, record: Record) -> bool:
        """Whether other code gave it its result while this ran, as from another kernel."""
        is_ours = record.item and record.item.version == self._agenda.version.id
        return not is_ours and record.task.id not in self._agenda.kept


def _is_lost(result: str | None) -> bool:
    """Whether none of its values could be kept."""
    if not (isinstance(result, Result) and result.losses):
        return False
    return result.data.keys() <= result.losses.keys()


def _say(*lines: str | None, stream: TextIO | None = None) -> None:
    for line in filter(None, lines):
        print(inert(line), file=stream or sys.stderr, flush=True)


def _failures(failed: Sequence[Task], total: int) -> str:
    first = failed[0]
    return (
        f"{len(failed)} of {total} failed. The first is task {quoted(first)}: "
        f"{one_line(first.result or '', 200)!r}.\nA failed item runs again only with "
        f"redo='failed', or after board.reopen({first.id!r})."
    )
