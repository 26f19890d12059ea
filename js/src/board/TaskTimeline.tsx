import { useState } from "preact/hooks";
import { duration } from "../format";
import { useNow } from "../hooks";
import { Handle, Item } from "../parts/Rows";
import { StatusMark, stateOf } from "../parts/StatusMark";
import type { Change, Row } from "../protocol";
import { lengthOf, spansOf, standing, timesOf, upTo } from "../timeline/changes";
import { Scrubber } from "../timeline/Scrubber";
import { type Interval, scaleOf } from "../timeline/scale";
import { Track } from "../timeline/Track";

/** Until a row's history arrives, its own times tell most of it. */
function changesOf(row: Row): Change[] {
  if (row.changes) return row.changes;
  const last = { at: row.finished ?? row.started ?? null, state: stateOf(row) };
  return row.started ? [{ at: row.started, state: "in_progress" }, last] : [last];
}

export function TaskTimeline({ rows }: { rows: Row[] }) {
  const [at, setAt] = useState<number | null>(null);
  const now = useNow(rows.some((row) => stateOf(row) === "in_progress"));
  const moments = rows.flatMap((row) => timesOf(changesOf(row))).sort((a, b) => a - b);
  const spans = rows.flatMap((row) => spansOf(changesOf(row), now));
  const scale = scaleOf([
    ...moments.map((moment): Interval => [moment, moment]),
    ...spans.map(({ from, to }): Interval => [from, to]),
  ]);

  return (
    <div class="nbt-timeline nbt-brief" aria-busy={rows.some((row) => !row.changes)}>
      {scale && <Scrubber scale={scale} at={at} moments={moments} endWord="Now" onChange={setAt} />}
      <ul aria-label="Timeline">
        {rows.map((row) => {
          const changes = upTo(changesOf(row), at);
          const then = at === null ? { state: stateOf(row) } : standing(changes);
          if (!then || then.state === "deleted") return null;
          const worked = spansOf(changes, at ?? now);
          return (
            <Item key={row.id} itemKey={row.id} kind="lane" state={then.state}>
              <StatusMark state={then.state} />
              <div class="nbt-main">
                <Handle itemKey={row.id} text={then.subject ?? row.subject} />
              </div>
              {scale && <Track scale={scale} at={at} spans={worked} />}
              <div class="nbt-meta">
                <span class="nbt-time">{lengthOf(worked) ? duration(lengthOf(worked)) : ""}</span>
              </div>
            </Item>
          );
        })}
      </ul>
    </div>
  );
}
