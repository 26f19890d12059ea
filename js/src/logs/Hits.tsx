/** Steps through what led to a session: the hits of a search, or the incidents of one kind. */
import { useState } from "preact/hooks";
import { count } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { IconButton } from "../parts/Icon";
import { INCIDENTS } from "./Incidents";
import { Marked } from "./Marked";
import type { Hit, Session } from "./protocol";

/** The selection that shows a hit. */
export const placeOf = ({ lane, call, at }: Hit) => ({
  selected: lane,
  call,
  at: call ? "" : String(at ?? ""),
});

export function Hits({ session }: { session: Session }) {
  const connection = useConnection();
  const { search, share, call, at } = connection.selection;
  const isSearch = !!search.trim();
  const found = useAnswer(isSearch ? { type: "hits", session: session.row.id, search } : null);
  const incidents = session.incidents
    .filter(({ kind }) => kind === share)
    .map(({ lanes: [lane = ""], call, at, detail }) => ({
      lane: call ? "" : lane,
      call,
      at,
      excerpt: detail,
    }));
  const hits = isSearch ? (found.value?.hits ?? []) : incidents;
  // A call's input and output are two hits at one place, so the place alone does not say which.
  const [stepped, setStepped] = useState<number>();
  const isShown = (hit?: Hit) => !!hit && hit.call === call && placeOf(hit).at === at;
  const index = isShown(hits[stepped ?? -1]) ? stepped : hits.findIndex(isShown);
  const shown = index === undefined || index < 0 ? (stepped ?? -1) : index;
  if (!hits.length) return null;

  const noun = isSearch ? "Hit" : INCIDENTS[share];
  const step = (by: number, icon: "left" | "right", word: string) => (
    <IconButton
      icon={icon}
      label={`${word} ${isSearch ? "hit" : "incident"}`}
      onClick={() => {
        const next = shown < 0 ? 0 : (shown + by + hits.length) % hits.length;
        setStepped(next);
        connection.select(placeOf(hits[next] as Hit));
      }}
    />
  );
  return (
    <div class="nbt-notice nbt-hits">
      {step(-1, "left", "Previous")}
      {step(1, "right", "Next")}
      <b role="status">
        {noun} {shown < 0 ? "–" : count(shown + 1)} of {count(hits.length)}
      </b>
      <span class="nbt-clip nbt-muted" dir="auto">
        <Marked text={hits[shown]?.excerpt ?? ""} search={search} />
      </span>
    </div>
  );
}
