/** What both panels share with `panel/protocol.py`. Times are milliseconds since 1970. */

export const STATUSES = ["pending", "in_progress", "paused", "completed", "failed"] as const;
export type Status = (typeof STATUSES)[number] | "deleted";
/** An interrupted or waiting task is in progress to the board, but must not look like one that runs. */
export type State = Status | "interrupted" | "waiting";
export type Counts = Partial<Record<Status, number>>;
export type View = "list" | "board" | "timeline";

/** A stretch of work. It has no end while a board's task is still running. */
export interface Span {
  start: number;
  end: number | null;
  outcome: State;
}
