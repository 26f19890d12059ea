import json
from pathlib import Path

import pytest

from nbtasks import Board
from tests.support.kernel import Kernel
from tests.support.needs import need_module

pytestmark = pytest.mark.slow

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "agents.ipynb"
MODEL_LINE = 'MODEL = "scripted"'

# Stands in for a real model behind pydantic-ai: one task when asked to plan, then the loop.
OTHER_MODEL = """
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

def reply(messages, info):
    last = messages[-1].parts[-1]
    tool = getattr(last, "tool_name", None)
    if last.content == PLAN:
        part = ToolCallPart("add_tasks", {"task_names": ["Fetch Oslo"]})
    elif last.content == WORK:
        part = ToolCallPart("get_next_pending_task", {})
    elif tool == "get_next_pending_task" and last.content:
        part = ToolCallPart("seasonal_temperatures", {"city": "Oslo"})
    elif tool == "seasonal_temperatures":
        given = {"task_name": "Fetch Oslo", "status": "completed", "result": last.content}
        part = ToolCallPart("update_task_status", given)
    else:
        part = TextPart("Finished")
    return ModelResponse(parts=[part])

MODEL = FunctionModel(reply)
"""


def run_with(model_line, project):
    cells = json.loads(NOTEBOOK.read_bytes())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    sources[sources.index(MODEL_LINE)] = model_line
    with Kernel(project) as kernel:
        assert [ran for ran in kernel.run_all(*sources) if ran.status != "ok"] == []
    return Board(project, plan="weather")


def test_three_workers_share_the_plan_in_the_order_of_its_dependencies(project):
    board = run_with(MODEL_LINE, project)
    *averages, ranking, headline = board
    assert headline.result == "Warmest first: Cairo, Lisbon, Oslo"
    assert (headline.waiting, averages[0].result) == ("review", "17.5 °C")
    assert board.tasks.n_tool_errors.tolist() == [1, 1, 1, 0, 0]
    assert ranking.started_at > max(task.finished_at for task in averages)
    events = board.events
    assert events.actor[events.status == "completed"].nunique() == 3
    assert {task.attempts for task in board} == {1}


@pytest.mark.frameworks
def test_one_line_swaps_the_model(project, monkeypatch):
    (project / "prices.json").write_text(json.dumps({"function": {"input": 1, "output": 1}}))
    monkeypatch.setenv("NBTASKS_PRICES", str(project / "prices.json"))
    need_module("pydantic_ai")
    [task] = run_with(OTHER_MODEL, project)
    assert (task.subject, task.status, task.result) == (
        "Fetch Oslo",
        "in_progress",
        "[-3, 5, 17, 6]",
    )
    assert task.waiting == "review"
