"""The kernel's cost of showing a task's conversation. Run: python benchmarks/conversation.py

Each figure is the median CPU time of answering the panel. A turn is a reply, a call and 2 kB of
result. The other logs belong to tasks of their own.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).parents[1]))

from nbtasks import Board, PlanTools
from nbtasks.board.board import access_of
from nbtasks.board.store import usage
from nbtasks.panel.view import Responder, view_of

ROUNDS, OTHER_LOGS = 9, 10_000


def take_turn(client, said):
    reply = client.post("http://model.invalid/v1/chat/completions", json={"messages": said}).json()
    said.append(reply["choices"][0]["message"])
    said.append({"role": "tool", "tool_call_id": f"c{len(said) - 1}", "content": "row, " * 400})


def model(request):
    n = len(json.loads(request.content)["messages"])
    call = {"id": f"c{n}", "function": {"name": "run_sql", "arguments": f'{{"query": "{n}"}}'}}
    message = {"role": "assistant", "content": f"Step {n}", "tool_calls": [call]}
    tokens = {"prompt_tokens": 100, "completion_tokens": 10}
    reply = {"model": "gpt-4o", "choices": [{"message": message}], "usage": tokens}
    return httpx.Response(200, json=reply)


def milliseconds(responder, task_id):
    question = {"rid": "1", "type": "taskLog", "task": task_id, "earlier": 100}
    began = time.thread_time()
    answer = responder.respond(question)
    took = time.thread_time() - began
    assert json.loads(answer)["value"]["entries"], answer
    return took * 1000


def measure(board, client, turns, other_logs):
    with board.track(f"{turns} turns beside {other_logs}"):
        task_id = board[f"{turns} turns beside {other_logs}"].id
        said = [{"role": "user", "content": "Why did sales fall?"}]
        for _ in range(turns):
            take_turn(client, said)
        time.sleep(0.5)  # Totals reach the board a few times a second.
        opening = [milliseconds(Responder(view_of(board)), task_id) for _ in range(ROUNDS)]
        responder, grown, still = Responder(view_of(board)), [], []
        milliseconds(responder, task_id)
        for _ in range(ROUNDS):
            take_turn(client, said)
            grown.append(milliseconds(responder, task_id))
            still.append(milliseconds(responder, task_id))
    figures = " | ".join(f"{statistics.median(times):.1f}" for times in (opening, grown, still))
    print(f"| {turns} | {other_logs:,} | {figures} |", flush=True)


def add_other_logs(board, folder):
    PlanTools(board).add_tasks([f"Item {n}" for n in range(OTHER_LOGS)])
    engine = access_of(board).engine
    [first, *_] = engine.read(usage.logs)
    header = (folder / first.path).read_text().partition("\n")[0] + "\n"

    def add(store):
        for task in tasks:
            name = f"other-{task.id}"
            log = first._replace(session_id=name, path=first.path.replace(first.session_id, name))
            (folder / log.path).write_text(header.replace(first.session_id, name))
            usage.put_log(store, log)
            usage.add_totals(store, task.id, name, usage.Totals(n_tool_calls=1))

    tasks = list(board)[-OTHER_LOGS:]
    engine.maintain(add)


def main():
    print("| Turns | Other logs | Opening, ms | After a turn | Unchanged |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        board, client = Board(folder), httpx.Client(transport=httpx.MockTransport(model))
        measure(board, client, 50, 0)
        measure(board, client, 500, 0)
        add_other_logs(board, Path(folder))
        measure(board, client, 500, OTHER_LOGS)


if __name__ == "__main__":
    main()
