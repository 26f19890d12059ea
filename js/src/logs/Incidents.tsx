import { clock, dollars } from "../format";
import { useConnection } from "../hooks";
import { Part } from "../parts/Pane";
import { Marked } from "./Marked";
import type { Incident } from "./protocol";
import { useFirstMatch } from "./Text";

export const INCIDENTS: Record<string, string> = {
  api_error: "API error",
  cache_rebuild: "Cache rebuild",
  compaction: "Compaction",
  interrupt: "Interruption",
  refusal: "Refused call",
  retry_loop: "Retry loop",
};

/** Where a lane's work was stopped, or its money wasted. */
export function Incidents({ incidents }: { incidents: Incident[] }) {
  if (!incidents.length) return null;
  return (
    <Part title="Incidents">
      <ol class="nbt-history nbt-incidents">
        {incidents.map((incident, index) => (
          <Line key={index} incident={incident} />
        ))}
      </ol>
    </Part>
  );
}

function Line({ incident: { at, kind, detail, cost } }: { incident: Incident }) {
  const { selection } = useConnection();
  const isLinked = String(at) === selection.at;
  const item = useFirstMatch<HTMLLIElement>(isLinked);
  return (
    <li ref={item} data-linked={isLinked || undefined}>
      <time>{at && clock(at)}</time>
      <span dir="auto">
        <b>{INCIDENTS[kind] ?? kind}</b> <Marked text={detail} search={selection.search} />
        {cost !== null && <span class="nbt-muted"> · {dollars(cost)}</span>}
      </span>
    </li>
  );
}
