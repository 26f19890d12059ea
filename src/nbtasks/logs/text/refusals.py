"""The reasons that were given when calls were refused."""

from __future__ import annotations

import pyarrow as pa

from nbtasks.logs.history.gc_pause import gc_paused
from nbtasks.logs.text.calls import fetch_calls
from nbtasks.logs.text.reader import TextReader


@gc_paused()
def with_reasons(reader: TextReader, incidents: pa.Table) -> pa.Table:
    """The incidents, with its reason as the `detail` of each refusal that has one."""
    reasons = {}
    for sessions in reader.batches():
        refused = [(s, [c for c in s.part.calls if c.outcome == "refused"]) for s in sessions]
        fetched = fetch_calls(reader, refused)
        for session, calls in refused:
            for call in calls:
                reason = session.own_words(fetched[id(call)].output or "").strip()
                reasons["refusal", session.part.session, call.id] = reason
    columns = (incidents[name].to_pylist() for name in ("detail", "kind", "session_id", "call_id"))
    details = [reasons.get(row[1:]) or row[0] for row in zip(*columns, strict=True)]
    place = incidents.column_names.index("detail")
    return incidents.set_column(place, "detail", pa.array(details, pa.large_string()))
