import { count, duration, rate } from "../format";
import { useConnection, useNow } from "../hooks";
import { StatusIcon } from "../parts/StatusMark";
import { totalOf } from "../parts/Toolbar";
import { type BoardFrame, type Plan, stateOf } from "./protocol";
import { countsOf } from "./query";

const ROWS_IN_SIGHT = 10;
const NAMED = 3;
// Between two tasks nothing runs, and the line should not blink.
const LINGER = 5000;
// After the time of so many tasks with none finished, the work has stopped.
const OVERDUE = 3;

/** In a long plan, running work stays in sight wherever the list is, with the time left. */
export function Running(props: { frame: BoardFrame; plans: Plan[]; onShowAll(): void }) {
  const { frame, plans } = props;
  const connection = useConnection();
  const now = useNow(plans.some(({ pace }) => pace));
  const counts = countsOf(plans);
  const rows = (frame.running ?? frame.page.rows)
    .filter((row) => stateOf(row) === "in_progress" && plans.some(({ name }) => name === row.plan))
    .slice(0, NAMED);
  const moving = plans.find(({ name, pace }) => {
    if (!pace || frame.isAllPaused) return false;
    const [isRunning, idle] = [rows.some((row) => row.plan === name), now - pace.last];
    if (!frame.totalNeeds) return isRunning || idle < LINGER;
    // A task in progress may only enclose those that wait, so some must still be finishing.
    return isRunning && idle < Math.max(LINGER, (OVERDUE * 60_000) / pace.perMinute);
  });
  if (totalOf(counts) <= ROWS_IN_SIGHT || (!rows.length && !moving)) return null;
  const more = rows.length < NAMED ? 0 : (counts.in_progress ?? 0) - NAMED;
  const isStopped = !rows.length && !!moving?.interrupted;
  const left = (moving?.counts.pending ?? 0) + (moving?.counts.in_progress ?? 0);
  const timeLeft = moving?.pace ? (left / moving.pace.perMinute) * 60_000 : 0;
  // What runs now is unlike the latest tasks, if all that was left should have ended.
  const isOutrun = now - (moving?.pace?.last ?? now) > Math.max(LINGER, timeLeft);
  return (
    <div class="nbt-running">
      {rows.map(({ id, subject }) => (
        <button
          key={id}
          type="button"
          class="nbt-now"
          aria-label={`In progress: ${subject}`}
          onClick={() => connection.select({ selected: id })}
        >
          <StatusIcon state="in_progress" />
          <span class="nbt-clip">{subject}</span>
        </button>
      ))}
      {more > 0 && (
        <button type="button" class="nbt-link" onClick={props.onShowAll}>
          {count(more)} more
        </button>
      )}
      {isStopped && <span class="nbt-pace">Nothing is running</span>}
      {moving?.pace && !isStopped && !isOutrun && (
        <span class="nbt-pace" title="At the rate of the latest tasks">
          {plans.length > 1 && `${moving.name}: `}
          {rate(moving.pace.perMinute)} · about {duration(timeLeft)} left
        </span>
      )}
    </div>
  );
}
