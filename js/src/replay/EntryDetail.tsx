import { useState } from "preact/hooks";
import { clock, count, duration } from "../format";
import { Facts, Pane, Part } from "../parts/Pane";
import { Sentence } from "../parts/Sentence";
import { WORDS } from "../parts/StatusMark";
import type { Call, Change } from "../protocol";
import { upTo } from "../timeline/changes";
import { asEntry, type Context, Mark, toneOf } from "./EntryViews";
import type { Share } from "./entries";
import { costOf, tokensOf } from "./spend";

const PHASES = {
  before_plan: "Before the plan",
  between_tasks: "Between tasks",
  after_plan: "After the plan",
};
const BATCH = 200;

export function EntryDetail({ share, at, by, agents }: Context & { share: Share }) {
  const unit = asEntry(share)?.unit;
  const { replies, calls } = share;
  const tokens = (kind: 0 | 1 | 2 | 3) => replies.length > 0 && count(tokensOf(replies, kind));
  const phases = Object.entries(PHASES).map(([phase, label]): [string, string] => {
    const within = replies.filter((reply) => reply.phase === phase);
    return [label, within.length ? `${costOf(within)} · ${count(tokensOf(within))} tokens` : ""];
  });
  const head = (
    <>
      <Mark share={share} by={by} />
      {unit && by === "task" && <span class="nbt-id">#{unit.id}</span>}
    </>
  );

  return (
    <Pane itemKey={share.key} head={head}>
      <div class={`nbt-field ${by === "task" ? "nbt-field-subject" : ""}`}>{share.subject}</div>
      {unit?.description && <div class="nbt-field">{unit.description}</div>}
      {at === null && unit?.result && <pre>{unit.result}</pre>}
      {at === null &&
        unit?.findings?.map((finding) => {
          const { name, text, call } = finding;
          const shown = calls.find(({ id }) => id === call);
          return (
            <div key={name} class="nbt-finding" data-state={toneOf([finding])}>
              <Sentence text={text} />
              {shown && <Calls calls={[shown]} agents={agents} />}
            </div>
          );
        })}
      {share.units?.map(({ key, subject, findings }) => (
        <div key={key} class="nbt-finding" data-state="pending">
          <b>{subject}</b>
          {at === null && findings?.map(({ text }) => text).join(" ")}
        </div>
      ))}
      <Facts
        facts={[
          ["Owner", unit?.owner],
          ["Blocked by", unit?.blockedBy?.join(", ")],
          ...(!unit && by === "task" ? phases : []),
          ["Cost", costOf(replies)],
          ["Without cache reads", costOf(replies, false)],
          ["Input tokens", tokens(0)],
          ["Output tokens", tokens(1)],
          ["Cache reads", tokens(2)],
          ["Cache writes", tokens(3)],
        ]}
      />
      <Part title={`Tool calls (${count(calls.length)})`}>
        <Calls calls={calls} agents={agents} />
      </Part>
      {unit?.files && at === null && (
        <Part title="Files">
          {unit.files.map((path) => (
            <code key={path}>{path}</code>
          ))}
        </Part>
      )}
      {unit && by === "task" && (
        <Part title="History">
          <ol class="nbt-history">
            {upTo(unit.changes, at).map((change, index, all) => (
              <li key={index}>
                <time>{change.at && clock(change.at)}</time>
                <span>
                  {wordFor(change, all[index - 1])}{" "}
                  <span class="nbt-muted">{change.actor && `by ${change.actor}`}</span>
                </span>
              </li>
            ))}
          </ol>
        </Part>
      )}
    </Pane>
  );
}

function wordFor({ state }: Change, previous?: Change): string {
  if (state === previous?.state) return "Renamed";
  if (state === "pending") return previous ? "Reopened" : "Added";
  return state === "in_progress" ? "Started" : WORDS[state];
}

function Calls({ calls, agents }: { calls: Call[]; agents: string[] }) {
  const [limit, setLimit] = useState(BATCH);
  return (
    <>
      <ol class="nbt-history nbt-tool-calls">
        {calls.slice(0, limit).map(({ at, end, tool, summary, error, agent }, index) => (
          <li key={index}>
            <time>{at && clock(at)}</time>
            <span>
              <b>{tool}</b> {error && <em data-state="failed">error </em>}
              <span class="nbt-muted">
                {[at && end && duration(end - at), agents[agent ?? -1]].filter(Boolean).join(" · ")}
              </span>
              {summary && <code>{summary}</code>}
            </span>
          </li>
        ))}
      </ol>
      {calls.length > limit && (
        <button type="button" class="nbt-link" onClick={() => setLimit(limit + BATCH)}>
          Show more
        </button>
      )}
    </>
  );
}
