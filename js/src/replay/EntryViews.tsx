/** A task or prompt of a log as lanes, as a row and as a card. */

import { duration, plural, roughly } from "../format";
import { Icon } from "../parts/Icon";
import { Remark } from "../parts/Remark";
import { Handle, Item } from "../parts/Rows";
import { StatusMark } from "../parts/StatusMark";
import type { Finding } from "../protocol";
import { lengthOf, type Span } from "../timeline/changes";
import type { Scale } from "../timeline/scale";
import { Track } from "../timeline/Track";
import { type Entry, type Grouping, type Share, splitByAgent } from "./entries";
import { costOf, tokensOf } from "./spend";

export interface Context {
  scale: Scale | null;
  at: number | null;
  by: Grouping;
  agents: string[];
}

export const asEntry = (share: Share) => ("unit" in share ? (share as Entry) : undefined);

export function Mark({ share, by }: { share: Share; by: Grouping }) {
  const entry = asEntry(share);
  if (!entry) return <span class="nbt-status" />;
  // A log says that a prompt was worked on, not that it was fulfilled.
  if (by === "prompt") {
    return (
      <span class="nbt-status">
        <Icon name="note" />
        <span>Prompt {entry.unit.id}</span>
      </span>
    );
  }
  return <StatusMark state={entry.state} />;
}

// The other findings are common in healthy sessions, and should not look like warnings.
const NOTABLE = ["done_after_failing_test", "done_with_job_running"];
export const toneOf = (findings: Finding[]) =>
  findings.some(({ name }) => NOTABLE.includes(name)) ? "paused" : "pending";

/** Findings are drawn from the whole log, so they would give away the future of a replay. */
function Findings({ entry, at }: { entry?: Entry; at: number | null }) {
  const findings = at === null && entry?.unit.findings;
  return findings ? (
    <Remark icon="flag" tone={toneOf(findings)}>
      {findings.map(({ name }) => name.replaceAll("_", " ")).join(", ")}
    </Remark>
  ) : null;
}

function Figures({ share, spans }: { share: Share; spans?: Span[] }) {
  const worked = spans && lengthOf(spans);
  return (
    <>
      <span class="nbt-time">{worked ? duration(worked) : ""}</span>
      <span class="nbt-cost">{costOf(share.replies)}</span>
    </>
  );
}

export function Lanes({ share, scale, at, by, agents: names }: Context & { share: Share }) {
  const entry = asEntry(share);
  const { own, agents } = splitByAgent(share, names);
  const spans = entry?.spans.map(
    (s): Span => (by === "task" ? s : { ...s, outcome: "in_progress" }),
  );
  return (
    <Item itemKey={share.key} kind="lane" state={entry?.state ?? "outside"}>
      <Mark share={share} by={by} />
      <div class="nbt-main">
        <Handle itemKey={share.key} text={share.subject} />
        {entry?.unit.description && <div class="nbt-description">{entry.unit.description}</div>}
        <Findings entry={entry} at={at} />
      </div>
      {scale && <Track scale={scale} at={at} spans={spans ?? []} calls={own} />}
      <div class="nbt-meta">
        <Figures share={share} spans={spans} />
      </div>
      {agents.map((agent) => {
        const times = [...agent.calls, ...agent.replies].flatMap((work) => work.at ?? []);
        times.push(...agent.calls.flatMap(({ end }) => (end ? Math.min(end, at ?? end) : [])));
        times.sort((a, b) => a - b);
        const [from, to] = [times[0], times.at(-1)];
        const life: Span[] = from && to ? [{ from, to, outcome: "pending" }] : [];
        return (
          <div key={agent.key} class="nbt-sublane">
            <div class="nbt-main" title={agent.subject}>
              <Remark icon="result">{agent.subject}</Remark>
            </div>
            {scale && <Track scale={scale} at={at} spans={life} calls={agent.calls} />}
            <div class="nbt-meta">
              <Figures share={agent} spans={life} />
            </div>
          </div>
        );
      })}
    </Item>
  );
}

export function EntryRow({ share, at, by }: Context & { share: Share }) {
  const entry = asEntry(share);
  const { description, files, owner } = entry?.unit ?? {};
  const tokens = tokensOf(share.replies);
  return (
    <Item itemKey={share.key} kind="row" state={entry?.state ?? "outside"}>
      <Mark share={share} by={by} />
      <div class="nbt-main">
        <div class="nbt-title">
          {entry && by === "task" && <span class="nbt-id">{entry.unit.id}</span>}
          <Handle itemKey={share.key} text={share.subject} />
          {description && <span class="nbt-description">{description}</span>}
        </div>
        {files && at === null && (
          <Remark icon="edit">{files.map((path) => path.split(/[\\/]/).at(-1)).join(", ")}</Remark>
        )}
        <Findings entry={entry} at={at} />
      </div>
      <div class="nbt-meta">
        {owner && <span class="nbt-owner">{owner}</span>}
        <span class="nbt-figure">
          {share.calls.length ? plural(share.calls.length, "call") : ""}
        </span>
        <span class="nbt-figure">{tokens ? `${roughly(tokens)} tokens` : ""}</span>
        <Figures share={share} spans={entry?.spans} />
      </div>
    </Item>
  );
}

export function EntryCard({ entry, at }: Context & { entry: Entry }) {
  return (
    <Item itemKey={entry.key} kind="card" state={entry.state}>
      <Handle itemKey={entry.key} text={entry.subject} />
      {entry.unit.description && <div class="nbt-description">{entry.unit.description}</div>}
      <Findings entry={entry} at={at} />
      <div class="nbt-meta">
        <span class="nbt-id">#{entry.unit.id}</span>
        <Figures share={entry} spans={entry.spans} />
      </div>
    </Item>
  );
}
