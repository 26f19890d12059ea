"""A plain table, for wherever the panel cannot run: HTML and text."""

from __future__ import annotations

from datetime import datetime
from html import escape
from typing import NamedTuple

from nbtasks.frames.text_table import columns

MARKS = {
    "pending": "○ Pending",
    "in_progress": "▶\ufe0e In progress",
    "interrupted": "! Interrupted",
    "waiting": "? Waiting",
    "paused": "‖ Paused",
    "completed": "✓ Completed",
    "failed": "✗ Failed",
}
_MOST_ROWS = 100
_WIDEST_COLUMN = 44
# Inline, because an untrusted notebook loses its style sheets.
_CELL = "text-align:left;vertical-align:top;padding:3px 12px 3px 6px"
# In the panel's place JupyterLab says "Loading widget..." for ever if there is no kernel, and
# "model not found" if there is a new one.
_HIDE_EMPTY_WIDGET = (
    "<style>.jp-OutputArea-child:has(+ * .nbtasks-snapshot) > "
    ':is([data-mime-type*="widget-view"],.jupyter-widgets):not(:has(*)){display:none}</style>'
)


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    footnote: str = ""
    # How many rows there are in all, if these are only some.
    total: int = 0
    # Lines between the title and the rows.
    remarks: tuple[str, ...] = ()

    def trimmed(self, at: float) -> Table:
        """The first rows without their empty columns, and a footnote that says so and when."""
        rows = self.rows[:_MOST_ROWS]
        left = max(self.total, len(self.rows)) - len(rows)
        notes = [f"And {left:,} more." if left else "", self.footnote, f"As of {when(at)}."]
        used = [place for place in range(len(self.headings)) if any(row[place] for row in rows)]
        headings, *kept = (tuple(row[place] for place in used) for row in (self.headings, *rows))
        return Table(
            self.title, headings, tuple(kept), " ".join(filter(None, notes)), remarks=self.remarks
        )

    def html(self, css_class: str = "", version: str = "") -> str:
        def cell(tag: str, text: str) -> str:
            style = f"{_CELL};white-space:nowrap" if text in MARKS.values() else _CELL
            return f'<{tag} style="{style}">{escape(text)}</{tag}>'

        def cells(tag: str, texts: tuple[str, ...]) -> str:
            return f"<tr>{''.join(cell(tag, text) for text in texts)}</tr>"

        body = "".join(cells("td", row) for row in self.rows)
        table = (
            f'<table style="margin-left:0"><thead>{cells("th", self.headings)}</thead>'
            f"<tbody>{body}</tbody></table>"
        )
        remarks = "".join(f"<p>{escape(remark)}</p>" for remark in self.remarks)
        # The last two classes keep MathJax from typesetting whatever lies between two prices.
        return (
            f'<div class="nbtasks-snapshot {escape(css_class)} tex2jax_ignore mathjax_ignore" '
            f'data-version="{escape(version)}">{_HIDE_EMPTY_WIDGET if css_class else ""}'
            f"<p><strong>{escape(self.title)}</strong></p>"
            f"{remarks}{table if self.rows else ''}"
            f"<p><small>{escape(self.footnote)}</small></p></div>"
        )

    def text(self) -> str:
        lines = columns([self.headings, *self.rows], widest=_WIDEST_COLUMN) if self.rows else []
        return "\n".join([self.title, *self.remarks, *lines, self.footnote])


def when(milliseconds: float) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000).astimezone():%Y-%m-%d %H:%M %Z}"
