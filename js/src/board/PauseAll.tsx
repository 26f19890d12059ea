/** Holds every agent of the board, and says so for as long as that lasts. */
import { Icon } from "../parts/Icon";
import type { BoardFrame } from "./protocol";
import { useSteering } from "./steering";

export function PauseAllButton({ frame }: { frame: BoardFrame }) {
  const { writable, run } = useSteering();
  if (!writable || frame.isAllPaused) return null;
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

export function AllPaused({ frame }: { frame: BoardFrame }) {
  const { writable, run } = useSteering();
  if (!frame.isAllPaused) return null;
  return (
    <div class="nbt-banner nbt-all-paused" data-state="paused" role="alert" data-once>
      <span class="nbt-grow">
        <strong>All agents are paused.</strong> Each waits before its next request or tool call.
      </span>
      {writable ? (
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
