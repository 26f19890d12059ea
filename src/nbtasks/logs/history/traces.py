"""Make sessions of spans, which come in any order and any file, and often repeat one another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import inf

from nbtasks.logs import rows
from nbtasks.logs.rows import CallRow, NoteRow, Part, PromptRow, ReplyRow, TraceSpan

_DEEPEST_SPAN = 200


class _Node:
    """A span with its rows, and its place in the tree."""

    def __init__(self, span: TraceSpan, part: Part) -> None:
        self.span, self.part = span, part
        self.time = span.time or 0.0
        self.end = max(span.end_time or 0.0, self.time)
        self.above: list[_Node] = []  # From its parent outwards.
        self.prompt: PromptRow | None = None
        self.reply: ReplyRow | None = None
        self.calls: list[CallRow] = []
        self.notes: list[NoteRow] = []

    @property
    def has_tokens(self) -> bool:
        return self.reply is not None and not self.reply.is_partial

    def wrappers(self) -> Iterator[_Node]:
        """The spans around it, up to the tool that it ran in."""
        for outer in self.above:
            if outer.span.kind == "tool":
                return
            yield outer

    def launch(self) -> _Node | None:
        """The tool that it ran in. A model that works inside a tool is a subagent."""
        return next((outer for outer in self.above if outer.span.kind == "tool"), None)


def assembled(files: Iterable[list[Part]]) -> Iterator[list[Part]]:
    """The same files, with one part for each session in place of the parts that hold spans."""
    nodes: dict[str, _Node] = {}
    for parts in files:
        for part in parts:
            nodes |= {node.span.id: node for node in _nodes(part) if node.span.id not in nodes}
        yield [part for part in parts if not part.spans]
    ordered = sorted(nodes.values(), key=lambda node: (node.time, -node.end))
    for node in ordered:
        outer = nodes.get(node.span.parent or "")
        while outer and outer is not node and len(node.above) < _DEEPEST_SPAN:
            node.above.append(outer)
            outer = nodes.get(outer.span.parent or "")
    _adopt_lone_requests(ordered)
    ordered.sort(key=lambda node: (node.time, len(node.above)))
    # The outermost span that names a conversation names it for the whole trace.
    names: dict[str, str] = {}
    for node in sorted(ordered, key=lambda node: len(node.above)):
        if node.part.session != node.span.trace:
            names.setdefault(node.span.trace, node.part.session)
    sessions: dict[str, list[_Node]] = {}
    for node in ordered:
        trace = [node, *node.above][-1].span.trace
        sessions.setdefault(names.get(trace, trace), []).append(node)
    yield [_session(name, own) for name, own in sessions.items()]


def _nodes(part: Part) -> Iterator[_Node]:
    if not part.spans:
        return
    prompts, replies = {row.id: row for row in part.prompts}, {row.id: row for row in part.replies}
    calls, notes = {row.id: row for row in part.calls}, {row.id: row for row in part.notes}
    for span in part.spans:
        node = _Node(span, part)
        node.prompt, node.reply = prompts.get(span.id), replies.get(span.id)
        node.calls = [calls[name] for name in span.calls if name in calls]
        node.notes = [notes[name] for name in (span.id, f"{span.id}-error") if name in notes]
        yield node


def _adopt_lone_requests(nodes: list[_Node]) -> None:
    """Two libraries can record one request with no link between them but the reply's id."""
    latest: dict[str, _Node] = {}
    for node in nodes:
        if response := node.span.response:
            outer = latest.get(response)
            if outer is None or node.time >= outer.end:  # A test server may give one id to all.
                latest[response] = node
            elif outer not in node.above and node not in outer.above:
                if len(node.above) > len(outer.above):  # The run is where the tree is.
                    latest[response], node, outer = node, outer, node
                node.above = [outer, *outer.above]


def _session(name: str, nodes: list[_Node]) -> Part:
    first = nodes[0].part
    session = Part(name, rows.SESSION_LOG, first.path, format=first.format, is_secondhand=True)
    session.agent, session.is_partial = _agent(nodes), any(n.part.is_partial for n in nodes)
    _keep_innermost(nodes)
    _keep_calls(nodes)
    _keep_prompts(nodes)
    _count_tokens(session, nodes)
    for node in nodes:
        launch = node.launch()
        # A tool of another kind stays what it is, and a model inside it works for its caller.
        calls = launch.calls if launch else []
        call = next((call for call in calls if call.kind in (None, "agent")), None)
        agent = call.id if call else None
        if call and node.span.kind in ("model", "agent"):
            call.kind, call.link = "agent", agent
            call.agent_type = call.agent_type or node.span.agent
        own: list[CallRow | NoteRow | ReplyRow] = [*node.calls, *node.notes]
        own += [node.reply] if node.reply else []
        for row in own:
            row.agent, row.path = agent, node.part.path
    _put_in_order(session, nodes)
    return session


def _agent(nodes: list[_Node]) -> str | None:
    """The one that made the first request. A span further out may be a whole workflow's."""
    first = next((n for n in nodes if n.span.kind == "model" and not n.launch()), nodes[0])
    line = [node.span for node in (first, *first.above)]
    if named := next((span.agent for span in line if span.agent), None):
        return named
    root = line[-1]
    is_run = root.parent is None and root.kind == "other"
    return (root.name if is_run else root.service) or root.name or None


def _keep_innermost(nodes: list[_Node]) -> None:
    """A framework and a client library both record a request, and an agent's span the total."""
    for node in sorted(nodes, key=lambda node: -len(node.above)):
        if node.span.kind not in ("model", "agent"):
            continue
        for outer in node.wrappers():
            if node.has_tokens or (node.reply and not outer.has_tokens):
                if outer.span.kind == "model":
                    node.span.cost, outer.span.cost = node.span.cost or outer.span.cost, 0.0
                outer.reply = None
            if outer.span.kind == "model":
                kinds = {note.kind for note in node.notes}
                outer.notes = [note for note in outer.notes if note.kind not in kinds]
                outer.calls = [] if node.calls else outer.calls
    for node in nodes:
        if not node.has_tokens and any(outer.has_tokens for outer in node.wrappers()):
            node.reply = None


def _keep_calls(nodes: list[_Node]) -> None:
    """Use the calls that a model asked for only if the session has no tool spans."""
    has_tools = any(node.span.kind == "tool" for node in nodes)
    seen: set[str] = set()
    for node in nodes:
        if node.span.kind != "tool":
            node.calls = [] if has_tools else [call for call in node.calls if call.id not in seen]
            seen.update(call.id for call in node.calls)
            continue
        outer = next((outer for outer in node.above if outer.span.kind != "other"), None)
        # A framework and an MCP client both record a call.
        tools = [call.tool for call in node.calls]
        if outer and outer.span.kind == "tool" and [call.tool for call in outer.calls] == tools:
            node.calls, node.span.kind = [], "other"


def _keep_prompts(nodes: list[_Node]) -> None:
    """One for each run, which is the outermost span that is an agent's or was asked something."""
    runs: dict[_Node, _Node | None] = {}
    for node in nodes:
        line = [node, *node.above]
        if node.launch() or not (node.prompt or node.reply or node.calls):
            continue
        run = next((n for n in reversed(line) if n.prompt or n.span.kind == "agent"), None)
        if run and not runs.get(run):
            runs[run] = node if node.prompt else None
    asked = {run.span.trace for run in runs}
    roots = (node.above[-1] for node in nodes if node.reply and node.above)
    runs |= {n: None for n in roots if n.span.kind == "other" and n.span.trace not in asked}
    prompts: dict[_Node, PromptRow] = {}
    for run, holder in runs.items():
        # A run has a prompt even if its text was not recorded.
        unrecorded = PromptRow(run.span.id, 0.0, None, None)
        prompt = prompts[run] = (holder and holder.prompt) or unrecorded
        prompt.time, prompt.path = run.span.time, (holder or run).part.path
    for node in nodes:
        node.prompt = prompts.get(node)


def _count_tokens(session: Part, nodes: list[_Node]) -> None:
    replies = [(node.span, node.reply) for node in nodes if node.reply]
    apart = {(span.meter, reply.model) for span, reply in replies if span.has_cache_apart}
    named: set[str] = set()
    for span, reply in replies:
        if (span.meter, reply.model) not in apart:
            reply.input -= reply.cache_read + reply.cache_write
        if span.response and span.response not in named:
            named.add(span.response)
            reply.id = span.response
        reply.is_rest = span.kind == "agent"
        session.add_to_bill(reply.model, [reply], span.cost)


def _put_in_order(session: Part, nodes: list[_Node]) -> None:
    """By time. Of two things at one time, that of the span which began first comes first."""
    moments: list[tuple[tuple[float, ...], PromptRow | ReplyRow | NoteRow | CallRow]] = []
    for node in nodes:
        begins, ends = (node.time, node.time, node.end), (node.end, node.time, node.end)
        if node.prompt:
            moments.append(((node.time, node.time, -inf, 0), node.prompt))
        if node.reply:
            moments.append(((*(ends if node.reply.is_rest else begins), 1), node.reply))
        moments += [((*ends, 2), note) for note in node.notes]
        for call in node.calls:
            start = begins if node.span.kind == "tool" else ends
            moments.append(((*start, 3), call))
            if call.end_at is None:
                call.outcome = None
            else:
                moments.append(((max(call.end_time or 0.0, start[0]), *start[1:], 4), call))
    at, reply_at = 0.0, dict[str | None, float]()
    for (time, _, _, stage), row in sorted(moments, key=lambda moment: moment[0]):
        at = max(time, at + rows.TICK)
        if isinstance(row, CallRow) and stage == 4:
            row.end_at = at
            continue
        row.at = at
        if isinstance(row, CallRow):
            row.reply_at = reply_at.get(row.agent, at)
            session.calls.append(row)
        elif isinstance(row, ReplyRow):
            reply_at[row.agent] = at
            session.replies.append(row)
        elif isinstance(row, NoteRow):
            session.notes.append(row)
        else:
            reply_at.pop(None, None)
            session.prompts.append(row)
