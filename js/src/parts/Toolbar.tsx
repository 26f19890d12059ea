import type { ComponentChildren } from "preact";
import { count } from "../format";
import { type Counts, STATUSES, type State, type Status, type View } from "../protocol";
import { Icon } from "./Icon";
import { StatusIcon, WORDS } from "./StatusMark";

const VIEW_NAMES = { list: "List", board: "Board", timeline: "Timeline", results: "Results" };
export const TASK_VIEWS: View[] = ["list", "board", "timeline"];
const BAR_ORDER = ["completed", "failed", "in_progress", "interrupted", "paused"] as const;

export const totalOf = (counts: Counts) => STATUSES.reduce((n, s) => n + (counts[s] ?? 0), 0);

export function Progress({ counts, interrupted = 0 }: Pick<FilterProps, "counts" | "interrupted">) {
  const total = totalOf(counts);
  if (!total) return null;
  const shares = { ...counts, in_progress: (counts.in_progress ?? 0) - interrupted, interrupted };
  return (
    <div class="nbt-progress">
      <span class="nbt-meter" aria-hidden="true">
        {BAR_ORDER.filter((state) => shares[state]).map((state) => (
          <i key={state} data-state={state} style={{ flexGrow: shares[state] }} />
        ))}
        {!!counts.pending && <b style={{ flexGrow: counts.pending }} />}
      </span>
      <span>
        {count(counts.completed ?? 0)} of {count(total)} done
      </span>
    </div>
  );
}

interface ViewsProps<V> {
  views?: V[];
  view: V;
  onChange(view: NoInfer<V>): void;
}

export function Views<V extends View | "results">(props: ViewsProps<V>) {
  const { views = TASK_VIEWS as V[], view, onChange } = props;
  return (
    <fieldset class="nbt-segments" aria-label="View">
      {views.map((name) => (
        <button
          key={name}
          type="button"
          aria-pressed={name === view}
          onClick={() => onChange(name)}
        >
          <Icon name={name} />
          <span>{VIEW_NAMES[name]}</span>
        </button>
      ))}
    </fieldset>
  );
}

interface FilterProps {
  counts: Counts;
  /** They count as in progress, and share its filter. */
  interrupted?: number;
  status: Status | null;
  onChange(status: Status | null): void;
}

export function Filters({ counts, interrupted = 0, status, onChange }: FilterProps) {
  function chip(value: Status | null, total: number) {
    const stopped = value === "in_progress" ? interrupted : 0;
    const part = (state: State | null, n: number) => (
      <>
        {state && <StatusIcon state={state} />}
        <span class={state ? "nbt-wide" : undefined}>{state ? WORDS[state] : "All"}</span>{" "}
        <b>{count(n)}</b>
      </>
    );
    return (
      <button
        key={value ?? "all"}
        type="button"
        aria-pressed={value === status}
        title={stopped ? "In progress or interrupted" : value ? WORDS[value] : "All"}
        onClick={() => onChange(value === status ? null : value)}
      >
        {(!stopped || total > stopped) && part(value, total - stopped)}{" "}
        {stopped > 0 && part("interrupted", stopped)}
      </button>
    );
  }
  return (
    <fieldset class="nbt-chips" aria-label="Filter by status">
      {chip(null, totalOf(counts))}
      {STATUSES.filter((s) => counts[s] || s === status).map((s) => chip(s, counts[s] ?? 0))}
    </fieldset>
  );
}

export function Search(props: { label: string; value: string; onChange(text: string): void }) {
  return (
    <label class="nbt-search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={props.label}
        placeholder="Search"
        maxLength={200}
        value={props.value}
        onInput={(event) => props.onChange(event.currentTarget.value)}
      />
    </label>
  );
}

interface ChoiceProps {
  label: string;
  value: string;
  onChange(value: string): void;
  children: ComponentChildren;
}

export function Choice({ label, value, onChange, children }: ChoiceProps) {
  return (
    <span class="nbt-choice">
      <select aria-label={label} value={value} onChange={(e) => onChange(e.currentTarget.value)}>
        {children}
      </select>
      <Icon name="down" />
    </span>
  );
}
