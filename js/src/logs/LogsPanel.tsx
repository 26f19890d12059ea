import { useEffect, useRef, useState } from "preact/hooks";
import { clock, dayAndClock, plural, zone } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Banner, Disconnected } from "../parts/Banner";
import { Footer } from "../parts/Footer";
import { IconButton } from "../parts/Icon";
import type { LogsFrame } from "./protocol";
import { SessionList } from "./SessionList";
import { SessionView } from "./SessionView";

export function LogsPanel({ frame }: { frame: LogsFrame }) {
  const connection = useConnection();
  const [showsUnused, setShowsUnused] = useState(false);
  // The only session stays open when a second one appears beside it.
  const alone = useRef(frame.only);
  alone.current = frame.only ?? alone.current;
  const chosen = connection.selection.session || alone.current?.row.id;
  const isOnly = !!frame.only && frame.only.row.id === chosen;

  const opened = useAnswer(chosen && !isOnly ? { type: "session", session: chosen } : null);
  const session = [frame.only, opened.value, alone.current].find((s) => s && s.row.id === chosen);
  const error = chosen && !isOnly && opened.current && opened.error;

  // A link may have only the start of an id.
  const whole = [frame.only, opened.current && opened.value].find(
    (found) => found && chosen && found.row.id.startsWith(chosen),
  );
  const id = whole ? whole.row.id : chosen;
  useEffect(() => {
    if (id !== chosen) connection.select({ session: id }, true);
  }, [id, chosen]);

  function back() {
    alone.current = null;
    connection.select({ session: "", selected: "" });
  }

  const { until, problems, unused } = frame;
  return (
    <>
      {until !== null && (
        <p class="nbt-notice">
          These logs are cut off at {dayAndClock(until)}
          {clock(until).slice(-3)} {zone(until)}. Later work is not shown.
        </p>
      )}
      {session && error && <Banner tone="paused">{error} This is the last state seen.</Banner>}
      {session && <SessionView key={chosen} session={session} onBack={isOnly ? undefined : back} />}
      {chosen && !session && (
        <div class="nbt-header">
          <IconButton icon="left" label="All sessions" onClick={back} />
          <span class="nbt-muted" role="status">
            {error || "Opening…"}
          </span>
        </div>
      )}
      {!chosen && <SessionList frame={frame} />}
      <Disconnected />
      {showsUnused && (
        <ul class="nbt-notice" aria-label="Not used">
          {unused.map((problem) => (
            <li key={problem}>{problem}</li>
          ))}
          {problems > unused.length && (
            <li>
              For the others, run <code>nbtasks logs --frame problems</code> on these logs.
            </li>
          )}
        </ul>
      )}
      <Footer live={frame.following && !error} label="Costs are estimates at list prices">
        {problems > 0 && (
          <button
            type="button"
            class="nbt-link"
            aria-expanded={showsUnused}
            onClick={() => setShowsUnused(!showsUnused)}
          >
            {plural(problems, "problem")}
          </button>
        )}
      </Footer>
    </>
  );
}
