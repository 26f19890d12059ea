"""Take the screenshots again, in real JupyterLab. Run: python docs/images/retake.py"""

import io
import sys
from pathlib import Path

from PIL import Image

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))

from tests.support.browser import Jupyter, chromium  # noqa: E402
from tests.support.panel import Panel  # noqa: E402

SETUP = """
%load_ext nbtasks
import os, httpx
from nbtasks import samples

os.mkdir("reviews")
board = %task use main --board reviews
client = httpx.Client(base_url=samples.serve_model(), trust_env=False)
def ask(prompt):
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}
    return client.post("/chat/completions", json=request).json()["choices"][0]["message"]["content"]
with board.track("Try the prompt") as work:
    work.result = f"{[ask('It was great.') for _ in range(5)].count('happy')} of 5 correct"
board.add("Read the reviews")
board.add("Write the summary", blocked_by="Read the reviews")
reviews = [f"Visit {n} was great." for n in range(200)]
"""
SUPERVISED = """%%task Read the reviews --budget 0.25
moods = [ask(review) for review in reviews]"""
REPLAY = """
from nbtasks import read_logs
from nbtasks.samples import write_logs

read_logs(write_logs("samples")).session("sample-a")
"""


def write(name, screenshot):
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    small = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    small.save(HERE / name, optimize=True)


def save(panel, name):
    panel.root.evaluate("root => { root.style.width = '1140px'; }")
    panel.page.mouse.move(0, 0)
    write(name, panel.root.screenshot())


with Jupyter() as jupyter, chromium() as browser:
    cells = [SETUP, "%tasks", SUPERVISED, REPLAY, 'read_logs("samples")']
    notebook = jupyter.open(browser, cells, width=1600, height=1600, device_scale_factor=2)
    notebook.run(3)
    replay = Panel(notebook.cell(3))
    replay.button("Apply discounts to the cart total").click()
    save(replay, "replay.png")
    notebook.run(4)
    save(Panel(notebook.cell(4)), "overview.png")

    page = replay.page
    page.set_viewport_size({"width": 1250, "height": 1600})
    notebook.run(0)
    notebook.run(1)
    notebook.run(2, wait=False)
    Panel(notebook.cell(1)).button("Raise to $0.50").wait_for()
    top = notebook.cell(1).bounding_box()
    bottom = notebook.cell(2).locator(".jp-InputArea").bounding_box()
    both = {**top, "height": bottom["y"] + bottom["height"] - top["y"]}
    page.mouse.move(0, 0)
    write("panel.png", page.screenshot(clip=both, animations="disabled"))
