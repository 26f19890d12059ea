import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count, plural } from "../format";
import { useConnection } from "../hooks";
import { percent } from "../timeline/Track";
import type { Overview, Share } from "./protocol";
import { costText } from "./spend";

const amount = ({ cost, isPartial }: Pick<Share, "cost" | "isPartial">) =>
  costText(cost, isPartial);

export function sharesOf({ periods, models, projects, waste, attention }: Overview): Share[] {
  return [...periods, ...models, ...projects, ...waste, ...attention];
}

/** The spend, waste and problems of many sessions. Each figure leads to its sessions. */
export function OverviewCards({ overview }: { overview: Overview }) {
  const connection = useConnection();
  const { total, models, projects, waste, attention, costliest } = overview;
  const show = ({ key, cost }: Share) =>
    connection.select({ share: key, sort: cost ? "-part" : "" });
  const part = (cost: number | null) => (total.cost && cost ? cost / total.cost : 0);
  const spent = (share: Share) => (
    <Line key={share.key} label={share.label} part={part(share.cost)} onClick={() => show(share)}>
      {amount(share)}
    </Line>
  );
  const wasted = waste.reduce((sum, { cost }) => sum + (cost ?? 0), 0);
  return (
    <section class="nbt-overview" aria-label="Overview">
      {!!total.cost && overview.periods.length > 1 && <Chart overview={overview} onPick={show} />}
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
function Chart({ overview, onPick }: { overview: Overview; onPick(share: Share): void }) {
  const { periods, period, zone } = overview;
  const highest = periods.reduce((a, b) => ((b.cost ?? 0) > (a.cost ?? 0) ? b : a));
  const [pointed, setPointed] = useState<string>();
  const shown = periods.find(({ key }) => key === pointed) ?? highest;
  const words = (share: Share) =>
    `${period === "week" ? "Week of " : ""}${share.label}: ${amount(share)}, ${plural(share.sessions, "session")}`;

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
    </div>
  );
}
