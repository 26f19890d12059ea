/** What agents have spent: on a row, in the details, and outside any task. */
import { count, dollars, plural, roughly } from "../format";
import { useConnection, useNow } from "../hooks";
import { Icon, IconButton } from "../parts/Icon";
import { Part } from "../parts/Pane";
import { Remark } from "../parts/Remark";
import { Sentence } from "../parts/Sentence";
import { StatusMark } from "../parts/StatusMark";
import type { LiveSession, Outside, Row, Usage } from "./protocol";

const NO_USAGE =
  "The model reported no usage. If it streams, ask for it with `stream_usage=True` or " +
  '`stream_options={"include_usage": True}`. In a loop of your own, call `plan.record_reply`.';
const NO_PRICE = "The model has no known price. Name a JSON file of prices in `NBTASKS_PRICES`.";
const FLOOR = "Some replies have no usage or no price, so the true cost is higher.";
// A killed agent never clears its last activity, so we stop showing it after this long.
const ACTIVITY_LASTS = 120_000;

/** A budget is a person's own figure, so it is never rounded to cents. */
export function budgetText(budget: number): string {
  return `$${budget.toFixed(6).replace(/0{1,4}$/, "")}`;
}

function whyUnknown({ tokens, cost, floor }: Usage): string | undefined {
  if (tokens === undefined) return NO_USAGE;
  return cost === undefined ? NO_PRICE : floor ? FLOOR : undefined;
}

function costText({ tokens, cost, floor }: Usage): string {
  if (tokens === undefined) return "usage unknown";
  if (cost === undefined) return `${floor ? "≥ " : ""}${roughly(tokens)} tokens`;
  return dollars(cost, floor);
}

export function totalUsage(parts: (Usage | undefined)[]): Usage | undefined {
  const known = parts.filter((part) => part !== undefined);
  const sum = (name: "calls" | "tokens" | "cost") =>
    known.some((part) => part[name] !== undefined)
      ? known.reduce((total, part) => total + (part[name] ?? 0), 0)
      : undefined;
  const [calls, tokens, cost] = [sum("calls"), sum("tokens"), sum("cost")];
  const shown = cost === undefined ? "tokens" : "cost";
  const floor = known.some((part) => part.floor || part[shown] === undefined);
  return calls === undefined ? undefined : { calls, tokens, cost, floor };
}

export function Spend(props: { usage?: Usage; budget?: number; counted?: number }) {
  const { budget, counted } = props;
  // The items of a map have the usage, and the task around them only the budget.
  const usage = props.usage ?? (counted ? { calls: 0, tokens: 0, cost: counted } : undefined);
  const limited = budget !== undefined;
  if (!usage) return limited ? <span class="nbt-spend">{budgetText(budget)} budget</span> : null;
  const shown = usage.cost === undefined ? usage : { ...usage, cost: counted ?? usage.cost };
  const spent = limited && (shown.cost ?? 0) >= budget;
  return (
    <span class="nbt-spend" title={whyUnknown(usage)?.replaceAll("`", "")}>
      {usage.calls > 0 && <span>{plural(usage.calls, "call")}</span>}
      <span data-state={spent ? "failed" : undefined}>
        <b>{costText(shown)}</b>
        {limited && ` of ${budgetText(budget)}`}
      </span>
    </span>
  );
}

interface PartProps {
  row: Row;
  sessions: string[];
  onReplay(session: string): void;
}

export function SpendPart({ row: { usage, subtasks }, sessions, onReplay }: PartProps) {
  const { transport } = useConnection();
  if (!usage) return null;
  const why = whyUnknown(usage);
  const figures = [
    plural(usage.calls, "tool call"),
    usage.errors && plural(usage.errors, "error"),
    usage.tokens !== undefined && `${count(usage.tokens)} tokens`,
    usage.cost !== undefined && costText(usage),
  ];
  return (
    <Part title={subtasks ? "Spend, with subtasks" : "Spend"}>
      <p>{figures.filter(Boolean).join(" · ")}</p>
      {why && (
        <p class="nbt-muted">
          <Sentence text={why} />
        </p>
      )}
      {transport.kind !== "report" && sessions.length > 0 && (
        <div class="nbt-buttons">
          {sessions.map((session, index) => (
            <button key={session} type="button" title={session} onClick={() => onReplay(session)}>
              <Icon name="timeline" />
              {index ? `Earlier run ${index}` : "Open timeline"}
            </button>
          ))}
        </div>
      )}
    </Part>
  );
}

const SESSION_MARKS = {
  working: { state: "in_progress", word: "Working" },
  waiting: { state: "waiting", word: "Waiting" },
  idle: { state: "pending", word: "Idle" },
} as const;

export function SessionRow(props: { session: LiveSession; onReplay(session: string): void }) {
  const { id, agent, state, prompt, activity, usage } = props.session;
  const { transport } = useConnection();
  return (
    <div class="nbt-outside">
      <StatusMark {...SESSION_MARKS[state]} />
      <div class="nbt-grow">
        <div class="nbt-clip" title={prompt}>
          <b>{agent}</b> {prompt}
        </div>
        <Activity text={activity} />
      </div>
      <Spend usage={usage} />
      {transport.kind !== "report" && (
        <IconButton
          icon="timeline"
          label={`Open the timeline of ${agent}`}
          onClick={() => props.onReplay(id)}
        />
      )}
    </div>
  );
}

export function OutsideRow(props: { outside: Outside; onReplay(session: string): void }) {
  const { usage, activity, activeAt, session } = props.outside;
  const { transport } = useConnection();
  const now = useNow(!!activity);
  return (
    <div class="nbt-outside">
      <span>Outside any task</span>
      <div class="nbt-grow">{now - activeAt < ACTIVITY_LASTS && <Activity text={activity} />}</div>
      <Spend usage={usage} />
      {transport.kind !== "report" && (
        <IconButton
          icon="timeline"
          label="Open the latest timeline outside tasks"
          onClick={() => props.onReplay(session)}
        />
      )}
    </div>
  );
}

export function Activity({ text }: { text?: string }) {
  if (!text) return null;
  return (
    <Remark icon="activity" tone="in_progress">
      <code title={text}>{text}</code>
    </Remark>
  );
}
