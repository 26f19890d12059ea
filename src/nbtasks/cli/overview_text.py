"""The panel's overview of many sessions, as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from nbtasks.cli.frame_text import clipped
from nbtasks.core.text import counted, dollars
from nbtasks.frames.text_table import columns
from nbtasks.views.logs.protocol import Overview, Share

_BAR = 30
_LABEL, _TITLE, _ID = 36, 58, 23
_LATEST_PERIODS = 12


def overview_parts(overview: Overview, short: Mapping[str, str]) -> Iterator[str]:
    """`short` has the name to show for each session."""
    total = overview.total.cost or 0

    def spent(shares: list[Share]) -> list[list[str]]:
        most = max((share.cost or 0 for share in shares), default=0) or 1
        return [
            [
                clipped(share.label, _LABEL),
                _cost(share),
                f"{share.cost / total:.0%}" if share.cost else "",
                counted(share.sessions, "session"),
                "█" * round(_BAR * (share.cost or 0) / most),
            ]
            for share in shares
        ]

    if total:
        busy = [share for share in overview.periods if share.sessions]
        latest = busy[-_LATEST_PERIODS:]
        some = f" (the latest {len(latest)} of {len(busy)})" if latest != busy else ""
        yield from _part(f"Spend by {overview.period}{some}", spent(latest))
        yield from _part("By model", spent(overview.models))
        yield from _part("By project", spent(overview.projects))
    yield from _part(
        "Costliest work",
        [
            [
                clipped(piece.title, _TITLE),
                dollars(piece.cost, piece.is_partial),
                clipped(short[piece.session], _ID),
            ]
            for piece in overview.costliest
        ],
    )
    waste = [
        [s.label, f"{s.count:,}", _cost(s), counted(s.sessions, "session")] for s in overview.waste
    ]
    wasted = sum(share.cost or 0 for share in overview.waste)
    yield from _part(f"Waste: {wasted / total:.1%} of the spend" if wasted else "Waste", waste)
    attention = [
        [s.label, f"{s.count:,}", counted(s.sessions, "session")] for s in overview.attention
    ]
    yield from _part("Needs attention", attention)


def _cost(share: Share) -> str:
    if share.cost is None:
        return "no price" if share.is_partial else "-"
    return dollars(share.cost, share.is_partial)


def _part(title: str, rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield titled(title, columns(rows, right=(1, 2, 3)))


def titled(title: str, lines: Iterable[str]) -> str:
    return "\n".join([title, *(f"  {line}" for line in lines)])
