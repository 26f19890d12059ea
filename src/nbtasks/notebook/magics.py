"""The magics, whose docstrings are their `?` help, and `%load_ext nbtasks`, which adds them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from IPython.core import magic
from IPython.core.error import UsageError
from IPython.core.magic import Magics, magics_class, no_var_expand

from nbtasks.board import claims
from nbtasks.board.board import Board, access_of, board_for
from nbtasks.board.bulk_add import add_listed
from nbtasks.board.limits import checked_name, typed_budget
from nbtasks.commands.arguments import BOARD, PLAN, Misuse, Option, unknown
from nbtasks.commands.task_text import unfinished
from nbtasks.commands.task_verbs import NAMED, perform, verbs_help
from nbtasks.commands.terminal import say
from nbtasks.core.text import counted, one_line
from nbtasks.frames.text_table import columns
from nbtasks.notebook import display
from nbtasks.notebook.input_transformers import (
    HideHeader,
    TaskLine,
    is_task_line,
    keep_variables,
    tracked_header,
)
from nbtasks.notebook.magic_arguments import in_one_line, matcher_for, read, read_plan, verb_first

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

    from nbtasks.board.track import Work
    from nbtasks.logs.logs import Logs
    from nbtasks.notebook.task_cell import TaskCell

_Method = TypeVar("_Method")

# IPython's annotations do not allow for giving these a name.
line_magic: Callable[[str], Callable[[_Method], _Method]] = cast(Any, magic.line_magic)
cell_magic: Callable[[str], Callable[[_Method], _Method]] = cast(Any, magic.cell_magic)

# The key of our undo stack, kept on the shell so that it outlasts a reload of this module.
_UNDO = "nbtasks_undo"
_BUDGET = Option("--budget", "DOLLARS", "What model requests in the cell may cost")
_FOLLOW = Option("--follow", None, "Keep reading logs as they grow")
_LOG_FILTERS = (
    Option("--since", "TIME", "Sessions active since then", prose=True),
    Option("--until", "TIME", "Sessions begun before then", prose=True),
    Option("--project", "NAME", "Sessions of this project", prose=True),
    Option("--agent", "NAME", "Sessions of this agent, or all"),
    Option("--tz", "ZONE", "The zone of times and days"),
)


@magics_class
class TaskMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._chosen: Board | None = None
        # A stack, since `%%capture` and `%run` run cells inside a cell.
        self._open_cells: list[TaskCell] = []

    def current(self) -> Board:
        """The notebook's board, without remembering it as the chosen one."""
        return self._chosen or Board()

    def _board(self, options: Mapping[str, Any]) -> Board:
        """The notebook's board, or the one that a line's options name."""
        if "board" in options:
            return Board(self._location(options["board"]), plan=options.get("plan", "main"))
        board = self._chosen = self.current()
        plan = checked_name(options.get("plan", board.plan), "plan name")
        return board if plan == board.plan else board_for(access_of(board)._replace(plan=plan))

    def _location(self, typed: str) -> str:
        # Unlike task text, a location expands variables: "$project" is not meant as a folder.
        if not typed.startswith(("$", "{")):
            return typed
        expanded: str = self.shell.var_expand(typed)
        if expanded == typed:
            raise Misuse(f"--board {typed} names no variable of this notebook.")
        return expanded

    def _track(self, line: str) -> Work:
        typed = read(line, (BOARD, PLAN, _BUDGET))
        if not typed.text.strip():
            raise Misuse("The subject is empty. Usage: %%task SUBJECT [--budget DOLLARS]")
        access = access_of(self._board(typed.options)).through("magic")
        return board_for(access).track(
            typed.text, budget=typed_budget(typed.options.get("budget", ""))
        )

    def before_cell(self, info: ExecutionInfo) -> None:
        source = info.raw_cell or ""
        if (header := tracked_header(source)) is not None:
            from nbtasks.notebook.task_cell import TaskCell  # With the meter, it is slow to load.

            self._open_cells.append(TaskCell(self.shell, source, lambda: self._track(header)))

    def after_cell(self, result: ExecutionResult | None) -> None:
        # Match by text, as IPython makes a new `info` when showing the cell's error fails.
        info = result.info if result else None
        if self._open_cells and (not info or info.raw_cell == self._open_cells[-1].source):
            self._open_cells.pop().end(result)

    def close(self) -> None:
        """Pause what is open, as the end of its cell will not be seen, and leave the shell."""
        while self._open_cells:
            self.after_cell(None)
        manager = self.shell.magics_manager
        for kind, table in self.magics.items():
            for name in table:
                manager.magics[kind].pop(name, None)
        manager.registry.pop(type(self).__name__, None)
        _discard(self.shell.configurables, self)

    @line_magic("task")
    @no_var_expand
    def task_line(self, line: str) -> Board | None:
        """Change or read the notebook's tasks: `%task VERB ...`, with the command line's verbs.

        Text needs no quotes, and `$x` and `{x}` stay as they are. Options go before or after the
        text. Enclose a whole text in quotes if a part of it reads as an option.
        `%task` alone lists the verbs, and `%task VERB --help` explains one.

        `%task use PLAN [--board LOCATION]` chooses the notebook's plan and board, and returns the
        `Board`. Until then the magics work on `Board()`.

        Examples::

            %task add Load prices
            %task add Why is Q3 $40 off? --owner ada --blocked-by 1
            %task done Load prices 250 rows
            %task launch Train model -- python train.py --epochs 5
            %task list
            board = %task use experiments
        """
        with in_one_line():
            name, rest = verb_first(line)
            if name == "use":
                return self._use(rest)
            if name in ("", "help", "-h", "--help"):
                print(_help(rest.strip()))
            elif name.rstrip("?") not in NAMED:
                raise Misuse(f"{unknown('verb', name, [*NAMED, 'use'])} %task lists the verbs.")
            elif name.endswith("?") or rest.strip() in ("-h", "--help"):
                print(_help(name.rstrip("?")))
            else:
                verb = NAMED[name]
                typed = read(rest, verb.all_options, takes_command=verb.takes_command)
                if text := perform(verb, typed, self._board(typed.options), "magic"):
                    print(text)
        return None

    def _use(self, line: str) -> Board:
        typed = read(line, (BOARD, PLAN))
        if typed.text.startswith("-") or " --" in typed.text:
            raise Misuse(f"Cannot read {typed.text!r}. Usage: %task use PLAN [--board LOCATION]")
        named = {"plan": typed.text} if typed.text else {}
        self._chosen = self._board({**typed.options, **named})
        return self._chosen

    @cell_magic("task")
    @no_var_expand
    def task_cell(self, line: str, cell: str) -> None:
        """Run a cell as a task: `%%task SUBJECT`.

        The cell runs like any other. Its task is added if need be, and is in progress meanwhile.
        It completes when the cell ends, fails with the cell's error or a failed `!command`, and
        pauses if you interrupt. A last value that is a number, a string or a dict becomes the
        result. Running the cell again is a new attempt. It takes `--plan` and `--board`.

        Model requests in the cell are metered and recorded. They wait while the task is paused, or
        once `--budget DOLLARS` is spent.

        Example::

            %%task Add up the prices
            total = sum([19.99, 5.00])
            f"{total:.2f} in all"
        """
        # A cell never gets here; `run_cell_magic` does, as in a notebook exported to a script.
        with in_one_line():
            work = self._track(line)
        with work:
            self.shell.ex(self.shell.transform_cell(cell))

    @line_magic("tasks")
    @no_var_expand
    def tasks_line(self, line: str) -> None:
        """Show the live panel: `%tasks [VARIABLE] [--follow]`.

        It shows the notebook's board, or the `Board`, `PlanTools` or `Logs` that you name.
        `--follow` keeps reading logs as they grow. A terminal gets a table.

        Examples::

            %tasks
            %tasks tools
            %tasks logs.session("3f2a") --follow
        """
        with in_one_line():
            typed = read(line, (BOARD, PLAN, _FOLLOW))
            source = self._evaluate(typed.text) if typed.text else self._board(typed.options)
            display.show(source, follow="follow" in typed.options)

    def _evaluate(self, expression: str) -> object:
        try:
            return self.shell.ev(expression)
        except (NameError, SyntaxError, AttributeError):
            if expression.split()[0] in (*NAMED, "use"):
                raise Misuse(f"Did you mean: %task {expression}") from None
            if expression.startswith("-"):
                raise Misuse(
                    f"Unknown option {one_line(expression, 60)!r}. "
                    "%tasks takes --board, --plan and --follow."
                ) from None
            raise Misuse(
                f"{one_line(expression, 60)!r} is not a variable here. Give a Board, PlanTools or "
                "Logs, or nothing for the notebook's board."
            ) from None

    @cell_magic("tasks")
    @no_var_expand
    def tasks_cell(self, line: str, cell: str) -> None:
        """Add a task for each line: `%%tasks [--plan PLAN] [--board LOCATION]`.

        Markdown bullets, numbers and checkboxes are understood, and headings are skipped. Under a
        list item, an indented checkbox is a subtask, and plain text is its description. Running
        the cell again adds only what is new: tasks that were finished, renamed or deleted stay so.

        Example::

            %%tasks
            - [x] Load prices
            - [ ] Fit model
                  Ridge first, then a tree
            - [ ] Write it up
              - [ ] Draw the charts
        """
        with in_one_line():
            typed = read(line, (BOARD, PLAN))
            if typed.text:
                raise Misuse(
                    "Tasks go on the lines under %%tasks; its own line takes only --plan and "
                    "--board. To run code as a task, use %%task SUBJECT."
                )
            items = read_plan(cell)
            if not items:
                raise Misuse("The cell has no tasks. Put one on each line under %%tasks.")
            added = add_listed(access_of(self._board(typed.options)).through("magic"), items)
        known = len({item.subject for item in items}) - len(added)
        had = f" The plan already had {known:,} of these." if known else ""
        print(f"Added {counted(len(added), 'task')}.{had}")
        first = {item.subject: item for item in reversed(items)}
        if twin := next((i for i in items if i.parent != first[i.subject].parent), None):
            name = one_line(twin.subject, 60)
            print(f"{name!r} is listed in two places, but is one task. Give each its own subject.")

    @line_magic("task_logs")
    def task_logs(self, line: str) -> Logs:
        """Read agent logs: `%task_logs [SOURCE] [--since TIME] [--until TIME] [--project NAME]`.

        It returns `read_logs(...)`. SOURCE is a file, a folder or a glob; the default is Claude
        Code's own folder. Unlike task text, it may hold `$variable`. `--agent NAME` reads one
        agent's sessions, or `all`, and `--tz ZONE` gives the zone of times and days.

        Examples::

            logs = %task_logs --since 7d
            logs = %task_logs ~/runs/*.jsonl
        """
        from nbtasks.logs.logs import read_logs

        with in_one_line():
            typed = read(line, _LOG_FILTERS)
            return read_logs(typed.text or None, **typed.options)


def _help(name: str) -> str:
    if name not in NAMED:
        return (
            f"%task VERB ...  (TASK is an id or a subject)\n{verbs_help()}\n"
            f"  {'use PLAN':<30}Choose the notebook's plan, and with --board its board\n"
            "More: %task VERB --help, %tasks?, %%tasks?, %%task?, %task_logs?"
        )
    verb = NAMED[name]
    options = [(f"  {o.flag} {o.value or ''}", o.help) for o in verb.all_options]
    head = [f"%task {verb.name} {verb.takes}".rstrip(), f"{verb.summary}."]
    return "\n".join([*head, *columns(options), f"Example: %task {verb.name} {verb.example}"])


def load(shell: Any) -> None:
    if _UNDO in shell.meta:
        unload(shell)
    undo = shell.meta[_UNDO] = ExitStack()
    magics = TaskMagics(shell)
    shell.register_magics(magics)
    undo.callback(magics.close)
    for hooks, hook in (
        (shell.input_transformers_cleanup, HideHeader()),
        (shell.input_transformers_cleanup, keep_variables),
        (shell.input_transformer_manager.token_transformers, TaskLine),
        matcher_for(shell.Completer, magics.current),
    ):
        if hook not in hooks:  # `import nbtasks` may have added it already.
            hooks.append(hook)
        undo.callback(_discard, hooks, hook)
    events = shell.events
    for event, callback in (
        ("pre_run_cell", magics.before_cell),
        ("post_run_cell", magics.after_cell),
    ):
        # First, so that a panel's end-of-cell table already has the task's outcome.
        events.callbacks[event].insert(0, callback)
        undo.callback(_discard, events.callbacks[event], callback)
    try:
        with in_one_line():
            if text := unfinished(magics.current()):
                print(text)
    except UsageError as error:  # The magics are still of use, for logs or another board.
        say(str(error))
    _check_loading_cell(shell)


def unload(shell: Any) -> None:
    shell.meta.pop(_UNDO, ExitStack()).close()
    display.close_all()
    claims.unwatch(shell)


def _discard(hooks: list[Any], hook: object) -> None:
    with suppress(ValueError):
        hooks.remove(hook)


def _check_loading_cell(shell: Any) -> None:
    """The cell with `%load_ext` was parsed before our input transformers were installed."""
    history = shell.history_manager
    lines = (line.strip() for line in history.input_hist_raw[-1].splitlines())
    asks = any(is_task_line(line) and line.endswith("?") for line in lines)
    if asks and "run_line_magic('pinfo" in history.input_hist_parsed[-1]:
        say("IPython took a %task line that ends in ? for a help request. Run this cell again.")
