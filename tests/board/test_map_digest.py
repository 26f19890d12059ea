"""What counts as a change of a function's code, and of an item."""

import argparse
import functools
import os
import subprocess
import sys
import textwrap
import types

import numpy as np
import pandas as pd
import pytest

from nbtasks.board.mapping.digest import dependencies, item_digests
from tests.support.needs import need_module

NOTEBOOK = '''
import functools, math, re, threading
from dataclasses import dataclass
from random import choice
import httpx, numpy as np, pandas as pd
from pydantic import BaseModel, Field

PROMPT, UNUSED = "Be brief", 1
EXAMPLES = {"cat": 1, "dog": 2}
WORDS, PATTERN = {"a", "b", "c"}, re.compile("x+")
TABLE = pd.DataFrame({"n": np.arange(3000), "text": ["row"] * 3000})
client, lock = httpx.Client(base_url="http://127.0.0.1:1"), threading.Lock()

class Answer(BaseModel):
    score: int = Field(description="From 1 to 5")

@dataclass
class Settings:
    rate: float
    def scaled(self): return self.rate * 10

settings = Settings(0.5)

@functools.lru_cache
def deepest(n): return n if n < 7 else deepest(n - 1)

def helper(text, width=20):
    """Tidy it."""
    return [deepest(len(word)) for word in text]

def make(limit):
    def solve(item, temperature=0.25):
        # A comment.
        return (PROMPT, EXAMPLES, WORDS, PATTERN, TABLE, client, lock, Answer, settings.scaled(),
                helper(item), math.floor(limit), choice)
    return solve

solve = make(99)
'''


def digests_of(source):
    space = {"__name__": "__main__"}
    exec(source, space)
    return dependencies(space["solve"], "solve").digests


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("Be brief", "Be kind", "PROMPT"),
        ('"cat": 1, "dog": 2', '"dog": 2, "cat": 1', "EXAMPLES"),
        ('"b", "c"', '"b", "d"', "WORDS"),
        ("x+", "x*", "PATTERN"),
        ('["row"] * 3000', '["row"] * 1500 + ["wor"] + ["row"] * 1499', "TABLE"),
        ("np.arange(3000)", "np.arange(3000) % 2999", "TABLE"),
        ("From 1 to 5", "From 1 to 9", "Answer"),
        ("Settings(0.5)", "Settings(0.6)", "settings"),
        ("rate * 10", "rate * 11", "settings"),
        ("n < 7", "n <= 7", "deepest"),
        ("Tidy it.", "Clean it.", "helper"),
        ("width=20", "width=21", "helper"),
        ("helper(text,", "helper(text: list[str],", "helper"),
        ("def make(", "helper.role = 'judge'\ndef make(", "helper"),
        ("0.25", "0.75", "solve"),
        ("math.floor", "math.ceil", "solve"),
        ("make(99)", "make(98)", "limit"),
        ("# A comment.", "# Another,\n\n        # on more lines.", None),
        ('"Be brief", 1', '"Be brief", 2', None),
        ("127.0.0.1:1", "127.0.0.1:2", None),
    ],
)
def test_an_edit_changes_the_digest_of_its_name_alone(old, new, changed):
    need_module("pydantic")
    assert old in NOTEBOOK
    before, after = digests_of(NOTEBOOK), digests_of(NOTEBOOK.replace(old, new))
    assert [name for name in after if after[name] != before[name]] == [changed] * bool(changed)


@pytest.mark.parametrize(
    ("use", "is_read", "unfollowed"),
    [
        ("table.query('n > @LIMIT')", True, set()),
        ("table.eval(FILTER)", True, set()),
        ("duckdb.sql('select * from LIMIT')", True, set()),
        ("PROMPT.format(**globals())", True, {"globals()"}),
        ("globals()[FILTER]", False, {"globals()"}),
        ("eval('2 * LIMIT')", False, {"eval()"}),
        ("table.query('LIMIT > 2'), model.eval(), PROMPT", False, set()),
    ],
)
def test_a_global_that_is_named_in_a_text_counts(use, is_read, unfollowed):
    space = {"__name__": "__main__", "LIMIT": 1, "FILTER": "n > @LIMIT", "PROMPT": "Say {LIMIT}"}
    found = dependencies(eval(f"lambda: ({use})", space), "f")
    assert ("LIMIT" in found.digests, found.unfollowed) == (is_read, unfollowed)


def in_new_process(source, seed, **variables):
    report = "from nbtasks.board.mapping.digest import dependencies as d; print(d(solve, 'f')[0])"
    return subprocess.check_output(
        [sys.executable, "-B", "-c", f"{textwrap.dedent(source)}\n{report}"],
        env={**os.environ, "PYTHONHASHSEED": str(seed), **variables},
        text=True,
    )


def test_a_restart_changes_nothing():
    need_module("pydantic")
    assert in_new_process(NOTEBOOK, 1) == in_new_process(NOTEBOOK, 2)


@pytest.mark.parametrize(
    "source",
    [
        "import prompts\ndef solve(item): return prompts.ask(item)",
        "def solve(item):\n    from prompts import ask\n    return ask(item)",
    ],
)
def test_the_users_own_modules_are_followed(project, source):
    found = []
    for text in ("Be brief", "Be kind"):
        (project / "prompts.py").write_text(f"TEXT = {text!r}\ndef ask(item): return TEXT + item")
        found.append(in_new_process(source, 1))
    assert found[0] != found[1]


@pytest.mark.parametrize(
    ("function", "counts"),
    [
        ("lambda x: getattr(prompts, x)", True),
        ("lambda x: x.format(**vars(prompts))", True),
        ("lambda x: prompts.__dict__[x]", True),
        ("lambda x, settings=prompts: settings.TEXT", True),
        ("partial(lambda x, settings: settings.TEXT, settings=prompts)", True),
        ("lambda x: BY_NAME[x].TEXT", True),
        ("lambda x: prompts.OTHER", False),
    ],
)
def test_a_module_that_is_passed_on_counts_whole(function, counts):
    prompts, found = types.ModuleType("prompts"), []
    space = {"__name__": "__main__", "partial": functools.partial, "prompts": prompts}
    space["BY_NAME"], prompts.OTHER = {"a": prompts}, "Be exact"
    for prompts.TEXT in ("Be brief", "Be kind"):
        found.append(dependencies(eval(function, space), "f").digests)
    assert (found[0] != found[1]) == counts


def test_an_edit_of_a_module_among_the_items_changes_the_code_and_not_the_item():
    prompts, found = types.ModuleType("prompts"), []
    for prompts.TEXT in ("Be brief", "Be kind"):
        keys, definitions = item_digests([prompts])
        found.append((keys, dependencies(vars, "vars", definitions).digests))
    assert [before == after for before, after in zip(*found, strict=True)] == [True, False]


@pytest.mark.parametrize(
    "source",
    [
        "from ipywidgets import IntSlider\nused = IntSlider(NUMBER)",
        "from contextvars import ContextVar\nused = ContextVar('used')\nused.set(NUMBER)",
        "from functools import *\nused = singledispatch(abs)\nused.register(int, lambda x: NUMBER)",
    ],
)
def test_a_widget_a_context_variable_and_a_registered_function_count(source):
    source += "\ndef solve(item): return used"
    first, again, edited = (digests_of(source.replace("NUMBER", number)) for number in "112")
    assert first == again != edited


def test_code_counts_as_it_is_loaded(project, monkeypatch):
    (project / "loaded_once.py").write_text("def solve(item): return 1")
    monkeypatch.syspath_prepend(project)
    solve = __import__("loaded_once").solve
    before = dependencies(solve, "solve").digests
    (project / "loaded_once.py").write_text("def solve(item): return 22")
    assert dependencies(solve, "solve").digests == before


AGENTS = """
import os, random
import agents, pydantic_ai, smolagents
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from nbtasks import Board, PlanTools
from nbtasks.board.mapping.digest import dependencies

os.environ["OPENAI_API_KEY"] = str(random.random())
url = os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{random.randrange(2000, 9000)}/v1"

def digests(model="gpt-4o", words="Be brief", reply="sunny"):
    def weather(city: str) -> str:
        "Look it up."
        return reply

    class Weather(smolagents.Tool):
        name, description, inputs, output_type = "weather", "Look it up.", {}, "string"
        def forward(self): return reply

    ours = dict(tools=[weather], capabilities=[PlanTools(Board(":memory:")).pydantic_ai()])
    made = [
        pydantic_ai.Agent(f"openai:{model}", instructions=words, **ours),
        agents.Agent("a", model=model, instructions=words, tools=[agents.function_tool(weather)]),
        create_agent(ChatOpenAI(model=model, base_url=url), [weather], system_prompt=words),
        smolagents.CodeAgent([Weather()], smolagents.OpenAIModel(model), instructions=words),
    ]
    return [dependencies(lambda: agent, "f").digests for agent in made]

first = digests()
assert first == digests()
for edit in ({"model": "gpt-4.1"}, {"words": "Be kind"}, {"reply": "rain"}):
    assert all(a != b for a, b in zip(first, digests(**edit))), edit
solve = lambda: first
"""


@pytest.mark.frameworks
@pytest.mark.slow
def test_an_agents_model_instructions_and_tools_count_and_its_connection_does_not():
    for name in ("agents", "pydantic_ai", "smolagents", "langchain_openai"):
        need_module(name)
    assert in_new_process(AGENTS, 1) == in_new_process(AGENTS, 2)


def test_what_cannot_be_read_is_named():
    lines, plain = (line for line in "ab"), 1
    assert dependencies(lambda: (lines, plain), "f").unfollowed == {"lines"}


def test_items_are_known_by_their_whole_value():
    texts = pd.Series(["a", None, "bc", "d"])
    alike = [
        ({"a": 1, "b": {2, 3}}, {"b": {3, 2}, "a": np.int64(1)}),
        (texts[2:].reset_index(drop=True), pd.Series(["bc", "d"])),
        (np.arange(6)[::2], np.array([0, 2, 4])),
    ]
    unlike = [
        ([1, 2], [2, 1]),
        (pd.Series(["ab", "c"]), pd.Series(["a", "bc"])),
        (pd.Series(["a", "b"], dtype="category"), pd.Series(["b", "a"], dtype="category")),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        tuple(argparse.Namespace(w=np.arange(5000) == at) for at in (100, 101)),
    ]
    for pairs, size in ((alike, 1), (unlike, 2)):
        assert [len(set(item_digests(pair)[0]) - {None}) for pair in pairs] == [size] * len(pairs)
    assert item_digests([[object()], (n for n in "a")])[0] == [None, None]
