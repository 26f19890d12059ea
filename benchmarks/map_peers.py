"""The CPU time of an evaluated item beside Inspect AI and pydantic-evals, and of the code's digest.

Run: python benchmarks/map_peers.py [--peers PYTHON] [--items 500]

PYTHON is the interpreter of an environment with inspect-ai and pydantic-evals. Every tool asks a
mock model one question for each item and scores the reply, in a process of its own, after a
warm-up. nbtasks and Inspect save each item as it ends; pydantic-evals saves nothing.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time

CONCURRENCY = 8


def agent(**options):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    async def reply(messages, info):
        return ModelResponse(parts=[TextPart("yes")])

    return Agent(FunctionModel(reply, model_name="gpt-4o-mini"), **options)


def bare(questions):
    model, room = agent(), asyncio.Semaphore(CONCURRENCY)

    async def ask(question):
        async with room:
            return (await model.run(question)).output == "yes"

    async def ask_all():
        return await asyncio.gather(*map(ask, questions))

    return sum(asyncio.run(ask_all()))


def nbtasks(questions):
    from nbtasks import Board, PlanTools

    board = Board(f"board-{len(questions)}")
    model = agent(capabilities=[PlanTools(board).pydantic_ai()])

    async def ask(question):
        return {"correct": (await model.run(question)).output == "yes"}

    results = asyncio.run(board.amap(ask, questions, concurrency=CONCURRENCY))
    assert (results.cost_usd > 0).all()
    return results.correct.sum()


def pydantic_evals(questions):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    model = agent()

    async def ask(question):
        return (await model.run(question)).output

    cases = [Case(inputs=question, expected_output="yes") for question in questions]
    dataset = Dataset(name="questions", cases=cases, evaluators=[EqualsExpected()])
    report = asyncio.run(dataset.evaluate(ask, max_concurrency=CONCURRENCY, progress=False))
    return sum(case.assertions["EqualsExpected"].value for case in report.cases)


def inspect_ai(questions):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match

    def reply():
        output = ModelOutput.from_content("mockllm", "yes")
        output.usage = ModelUsage(input_tokens=50, output_tokens=1, total_tokens=51)
        return output

    model = get_model("mockllm/model", custom_outputs=[reply() for _ in questions], memoize=False)
    task = Task([Sample(question, target="yes") for question in questions], scorer=match())
    [log] = eval(task, model, display="none", max_connections=CONCURRENCY)
    return log.results.scores[0].metrics["accuracy"].value * len(questions)


TOOLS = {
    "bare": "The agent alone",
    "nbtasks": "`amap`, metered and recorded",
    "pydantic_evals": "pydantic-evals",
    "inspect_ai": "Inspect AI",
}


def measure(tool, count):
    for size in (5, count):
        began = time.process_time()
        assert globals()[tool]([f"Is {number} a number?" for number in range(size)]) == size
    print(1000 * (time.process_time() - began) / count)


def digest_seconds():
    import numpy as np
    import pandas as pd

    from nbtasks.board.mapping.digest import dependencies

    rows = 1_000_000
    table = pd.DataFrame(np.random.default_rng(0).random((rows, 6)))
    table["text"] = [f"{number:044}" for number in range(rows)]
    began = time.process_time()
    dependencies(lambda number: table.text[number], "look_up")
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable)
    parser.add_argument("--items", type=int, default=500)
    parser.add_argument("--only", choices=TOOLS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        measure(options.only, options.items)
        return
    print(f"| {options.items:,} items | CPU ms for an item |\n|---|---|")
    for tool, title in TOOLS.items():
        python = sys.executable if tool in ("bare", "nbtasks") else options.peers
        command = [python, os.path.abspath(__file__), "--only", tool, "--items", str(options.items)]
        with tempfile.TemporaryDirectory() as scratch:
            empty = {"HOME": scratch, "CLAUDE_CONFIG_DIR": f"{scratch}/claude"}
            ran = subprocess.run(command, cwd=scratch, env=empty, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(ran.stderr)
        print(f"| {title} | {float(ran.stdout.split()[-1]):.1f} |", flush=True)
    print(f"\nThe digest of a function that reads a table of 100 MB: {digest_seconds():.2f} s")


if __name__ == "__main__":
    main()
