/** Holds every agent of the board, or one task, and says so for as long as that lasts. */
import { Icon } from "../parts/Icon";
import { change, withNote } from "./actions";
import type { BoardFrame, Row } from "./protocol";
import { useSteering } from "./steering";

export function PauseAllButton({ frame }: { frame: BoardFrame }) {
  const { canAnswer, run } = useSteering();
  if (!canAnswer || frame.isAllPaused) return null;
  return (
    <span class="nbt-buttons nbt-pause-all" data-once>
      <button
        type="button"
        title="Hold every agent of this board before its next request or tool call"
        onClick={() => run({ type: "pause-all" })}
      >
        <Icon name="pause" />
        Pause all
      </button>
    </span>
  );
}

/** For a page that can answer, but has none of a task's other actions. */
export function PauseOrResume({ row }: { row: Row }) {
  const { writable, canAnswer, run } = useSteering();
  const action = withNote(row);
  if (writable || !canAnswer || !action) return null;
  return (
    <span class="nbt-buttons nbt-hold" data-once>
      <button
        type="button"
        aria-label={`${action.word} ${row.subject}`}
        onClick={(event) => {
          event.stopPropagation();
          run(change(row, action.verb), row.subject);
        }}
      >
        <Icon name={action.icon} />
        {action.word}
      </button>
    </span>
  );
}

export function AllPaused({ frame }: { frame: BoardFrame }) {
  const { canAnswer, run } = useSteering();
  if (!frame.isAllPaused) return null;
  return (
    <div class="nbt-banner nbt-all-paused" data-state="paused" role="alert" data-once>
      <span class="nbt-grow">
        <strong>All agents are paused.</strong> Those in Python wait. Claude Code ends its turn at
        its next call.
      </span>
      {canAnswer ? (
        <span class="nbt-buttons">
          <button type="button" onClick={() => run({ type: "resume-all" })}>
            <Icon name="play" />
            Resume all
          </button>
        </span>
      ) : (
        <code>nbtasks resume-all</code>
      )}
    </div>
  );
}
