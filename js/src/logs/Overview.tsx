import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count, plural } from "../format";
import { useConnection } from "../hooks";
import { percent } from "../timeline/Track";
import type { Overview, Share } from "./protocol";
import { costText } from "./spend";

const amount = ({ cost, isPartial }: Pick<Share, "cost" | "isPartial">) =>
  costText(cost, isPartial);

const withParts = (shares: Share[]): Share[] =>
  shares.flatMap((share) => [share, ...withParts(share.parts ?? [])]);
const topicOf = ({ key }: Share) => key.slice(0, key.indexOf(":"));
const dearest = (shares: Share[]) =>
  shares.reduce((a, b) => ((b.cost ?? 0) > (a.cost ?? 0) ? b : a));

export const nameOf = (share: Share) =>
  `${topicOf(share) === "week" ? "Week of " : ""}${share.label}`;

export function sharesOf({ periods, models, projects, waste, attention }: Overview): Share[] {
  return withParts([...periods, ...models, ...projects, ...waste, ...attention]);
}

/** The selection that lists a share's sessions. */
export const narrowedTo = ({ key, cost }: Share) => ({ share: key, sort: cost ? "-part" : "" });

/** What one share of the overview is made of. */
export function ShareParts({ share, overview }: { share: Share; overview: Overview }) {
  const { parts } = share;
  if (!parts) return null;
  const topic = topicOf(share);
  return (
    <section class="nbt-overview nbt-share-parts" aria-label={`Parts of ${nameOf(share)}`}>
      {topic === "model" || topic === "project" ? (
        <Card title={`By ${topic}`}>
          {parts.map((part) => (
            <Spent key={part.key} share={part} total={share} />
          ))}
        </Card>
      ) : (
        <Chart periods={parts} zone={overview.zone} />
      )}
    </section>
  );
}

function Spent({ share, total }: { share: Share; total: Share }) {
  const connection = useConnection();
  const part = total.cost ? (share.cost ?? 0) / total.cost : 0;
  return (
    <Line label={share.label} part={part} onClick={() => connection.select(narrowedTo(share))}>
      {amount(share)}
    </Line>
  );
}

/** The spend, waste and problems of many sessions. Each figure leads to its sessions. */
export function OverviewCards({ overview }: { overview: Overview }) {
  const connection = useConnection();
  const { total, models, projects, waste, attention, costliest } = overview;
  const show = (share: Share) => connection.select(narrowedTo(share));
  const part = (cost: number) => (total.cost ? cost / total.cost : 0);
  const spent = (share: Share) => <Spent key={share.key} share={share} total={total} />;
  const wasted = waste.reduce((sum, { cost }) => sum + (cost ?? 0), 0);
  return (
    <section class="nbt-overview" aria-label="Overview">
      {!!total.cost && overview.periods.length > 1 && (
        <Chart periods={overview.periods} zone={overview.zone} />
      )}
      <Card title="By model">{models.map(spent)}</Card>
      <Card title="By project">{projects.map(spent)}</Card>
      <Card title="Costliest work">
        {costliest.map((piece) => (
          <Line
            key={`${piece.session} ${piece.lane}`}
            label={piece.title}
            onClick={() => connection.select({ session: piece.session, selected: piece.lane })}
          >
            {amount(piece)}
          </Line>
        ))}
      </Card>
      <Card title="Waste" note={wasted > 0 && `${(part(wasted) * 100).toFixed(1)}% of the spend`}>
        {waste.map((share) => (
          <Line
            key={share.key}
            label={share.label}
            note={count(share.count)}
            onClick={() => show(share)}
          >
            {amount(share)}
          </Line>
        ))}
      </Card>
      <Card title="Needs attention">
        {attention.map((share) => (
          <Line
            key={share.key}
            label={share.label}
            note={count(share.count)}
            onClick={() => show(share)}
          >
            {plural(share.sessions, "session")}
          </Line>
        ))}
      </Card>
    </section>
  );
}

function Card(props: { title: string; note?: string | false; children: ComponentChildren[] }) {
  if (!props.children.length) return null;
  return (
    <div class="nbt-overview-card">
      <div class="nbt-overview-title">
        <b>{props.title}</b> <span>{props.note}</span>
      </div>
      <ul aria-label={props.title}>{props.children}</ul>
    </div>
  );
}

interface LineProps {
  label: string;
  note?: string;
  /** Its part of the whole spend, drawn as a bar. */
  part?: number;
  onClick(): void;
  children: ComponentChildren;
}

function Line({ label, note, part = 0, onClick, children }: LineProps) {
  return (
    <li>
      <button
        type="button"
        class="nbt-share"
        title={label}
        style={{ "--nbt-part": percent(part) }}
        onClick={onClick}
      >
        <span class="nbt-clip" dir="auto">
          {label}
        </span>{" "}
        <span class="nbt-muted">{note}</span> <span>{children}</span>
      </button>
    </li>
  );
}

/** A bar for each period. They are one tab stop, with arrow keys between them. */
function Chart({ periods, zone }: { periods: Share[]; zone: string }) {
  const connection = useConnection();
  const onPick = (share: Share) => connection.select(narrowedTo(share));
  const highest = dearest(periods);
  const period = topicOf(highest);
  const days = withParts(periods).filter((share) => topicOf(share) === "day");
  const day = period !== "day" && dearest(days);
  const [pointed, setPointed] = useState<string>();
  const shown = periods.find(({ key }) => key === pointed) ?? highest;
  const words = (share: Share) =>
    `${nameOf(share)}: ${amount(share)}, ${plural(share.sessions, "session")}`;

  function onKeyDown(event: KeyboardEvent) {
    const bars = [...(event.currentTarget as Element).querySelectorAll("button")];
    const own = bars.indexOf(event.target as HTMLButtonElement);
    const place = { ArrowLeft: own - 1, ArrowRight: own + 1, Home: 0, End: bars.length - 1 }[
      event.key
    ];
    if (place === undefined) return;
    event.preventDefault();
    bars[place]?.focus();
  }

  return (
    <div class="nbt-overview-card nbt-chart">
      <div class="nbt-overview-title">
        <b>Spend by {period}</b> <span>{words(shown)}</span>
      </div>
      <div class="nbt-bars" role="toolbar" aria-label={`Spend by ${period}`} onKeyDown={onKeyDown}>
        {periods.map((share) =>
          share.sessions ? (
            <button
              key={share.key}
              type="button"
              aria-label={words(share)}
              tabIndex={share === shown ? 0 : -1}
              onPointerEnter={() => setPointed(share.key)}
              onFocus={() => setPointed(share.key)}
              onClick={() => onPick(share)}
            >
              <i style={{ height: percent((share.cost ?? 0) / (highest.cost || 1)) }} />
            </button>
          ) : (
            <span key={share.key} />
          ),
        )}
      </div>
      <div class="nbt-overview-title">
        <span>{periods[0]?.label}</span>
        <span>
          {periods.at(-1)?.label} ({zone})
        </span>
      </div>
      {day && (
        <ul>
          <Line label="Costliest day" note={day.label} onClick={() => onPick(day)}>
            {amount(day)}
          </Line>
        </ul>
      )}
    </div>
  );
}
