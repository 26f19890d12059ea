"""The panel under the styles of VS Code and Colab. Neither runs here, so these pages stand in.

Both load ipywidgets' style sheet, which sets Jupyter's light colours whatever their own theme.
See microsoft/vscode-jupyter-ipywidgets and googlecolab/colab-cdn-widget-manager. The two white
sheets are those of microsoft/vscode-jupyter, in src/webviews/webview-side/ipywidgets.
"""

import pytest

from nbtasks.panel.html_report import asset
from nbtasks.panel.protocol import dumps
from nbtasks.panel.view import Responder, table_output, view_of
from tests.support.browser import new_page, serious_violations
from tests.support.panel import Panel, expect

pytestmark = pytest.mark.browser

SHEET = "cell-output-ipywidget-background"
SHARED = f"""
:root {{ --jp-layout-color1: white; --jp-ui-font-color0: black }}
.jupyter-widgets {{ margin: 2px; color: black }}
.{SHEET} {{ background: white !important }}
"""
VIEW = '<div id="view"></div>'
# For each host: its variables for background and text, and what it puts round a widget.
HOSTS = {
    "vscode": (
        "--vscode-editor-background",
        "--vscode-editor-foreground",
        f'<div class="{SHEET}"><div class="{SHEET}"><div></div>{{}}</div></div>',
    ),
    "colab": ("--colab-primary-surface-color", "--colab-primary-text-color", "<div>{}</div>"),
}
RENDER = """async ([script, traits]) => {
    const url = URL.createObjectURL(new Blob([script], {type: "text/javascript"}));
    const model = {get: name => traits[name] ?? "", on() {}, off() {}, send() {}};
    window.removeView = (await import(url)).default.render({model, el: window.view});
}"""


def draw(page, board, host, background, text, widget=VIEW):
    background_name, text_name, around = HOSTS[host]
    frame = Responder(view_of(board)).frame()
    page.set_content(
        f"<!doctype html><style>{SHARED}"
        f":root {{ {background_name}: {background}; {text_name}: {text} }}"
        f"body {{ background: {background}; color: {text} }}{asset('panel.css')}</style>"
        f"{around.format(widget)}<div>{table_output(frame, 'saved')['text/html']}</div>"
    )
    page.evaluate(RENDER, [asset("panel.js"), {"_frame": dumps(frame), "_snapshot_class": "saved"}])
    return Panel(page)


@pytest.mark.parametrize(
    ("host", "background", "text"),
    [
        pytest.param("vscode", "rgb(31, 31, 31)", "#cccccc", id="vscode-dark-modern"),
        pytest.param("vscode", "rgb(18, 19, 20)", "#bbbebf", id="vscode-dark-2026"),
        pytest.param("vscode", "rgb(255, 255, 255)", "#3b3b3b", id="vscode-light-modern"),
        pytest.param("colab", "rgb(56, 56, 56)", "#d5d5d5", id="colab-dark"),
    ],
)
def test_the_panel_and_its_table_take_the_hosts_theme(browser, supervised, host, background, text):
    with new_page(browser) as page:
        panel = draw(page, supervised.board, host, background, text)
        expect(panel.root).to_have_css("background-color", background)
        for sheet in page.locator(f".{SHEET}").all():
            expect(sheet).to_have_css("background-color", "rgba(0, 0, 0, 0)")
        assert serious_violations(page, ".nbt") == []
        expect(page.locator(".saved")).to_be_hidden()
        page.evaluate("removeView()")
        expect(page.locator(".saved")).to_be_visible()
        assert serious_violations(page, ".saved") == []


def test_other_widgets_beside_the_panel_keep_their_white_sheet(browser, supervised):
    box = f'<div class="jupyter-widgets"><p>A label in black</p>{VIEW}</div>'
    with new_page(browser) as page:
        draw(page, supervised.board, "vscode", "#1f1f1f", "#cccccc", box)
        assert serious_violations(page, ".jupyter-widgets") == []
