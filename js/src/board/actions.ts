import type { IconName } from "../parts/Icon";
import type { State, Status } from "../protocol";
import { type Command, type Row, type StatusVerb, stateOf } from "./protocol";

export interface Action {
  verb: StatusVerb;
  word: string;
  icon: IconName;
  key?: string;
}

const START: Action = { verb: "start", word: "Start", icon: "play", key: "s" };
const PAUSE: Action = { verb: "pause", word: "Pause", icon: "pause", key: "p" };
const RESUME: Action = { verb: "reopen", word: "Resume", icon: "play", key: "r" };
// Whoever holds a paused task goes on with it. Reopening would take it from them.
const GO_ON: Action = { ...RESUME, verb: "start" };
const RETRY: Action = { verb: "reopen", word: "Retry", icon: "retry", key: "r" };
const REOPEN: Action = { verb: "reopen", word: "Reopen", icon: "retry", key: "r" };
const COMPLETE: Action = { verb: "complete", word: "Complete", icon: "check", key: "c" };
const FAIL: Action = { verb: "fail", word: "Fail", icon: "close", key: "f" };
const STOP: Action = { verb: "stop", word: "Stop job", icon: "stop" };
export const DELETE: Action = { verb: "delete", word: "Delete", icon: "trash", key: "Delete" };

/** What to offer in each state, the likeliest first. The board decides what is allowed. */
const OFFERS: Record<State, Action[]> = {
  pending: [PAUSE, COMPLETE, START, FAIL],
  in_progress: [PAUSE, COMPLETE, FAIL],
  waiting: [PAUSE, COMPLETE, FAIL],
  interrupted: [RETRY, COMPLETE, PAUSE, FAIL],
  paused: [RESUME, COMPLETE, FAIL],
  completed: [REOPEN],
  failed: [RETRY, COMPLETE],
  deleted: [],
};

export const actionsFor = (row: Row) => [
  ...(row.job === "running" ? [STOP] : []),
  ...OFFERS[stateOf(row)].map((offer) => (offer === RESUME && row.held ? GO_ON : offer)),
];

/** The task's action, if any, for which the person can give the agent a reason. */
export const withNote = (row: Row) =>
  actionsFor(row).find((offer) => [PAUSE, RESUME, GO_ON].includes(offer));

export const VERB_FOR: Record<Status, StatusVerb> = {
  pending: "reopen",
  in_progress: "start",
  paused: "pause",
  completed: "complete",
  failed: "fail",
  deleted: "delete",
};

export const target = (row: Row) => ({ plan: row.plan, task: row.id });

/** A change of status names the status that the person saw, and is refused if it has changed. */
export const change = (row: Row, type: StatusVerb, note?: string): Command => ({
  type,
  ...target(row),
  seen: row.status,
  note,
});

export const UNDER_WAY: Record<Command["type"], string> = {
  add: "Adding…",
  start: "Starting…",
  pause: "Pausing…",
  reopen: "Reopening…",
  complete: "Completing…",
  fail: "Failing…",
  delete: "Deleting…",
  stop: "Stopping…",
  undelete: "Restoring…",
  note: "Saving…",
  edit: "Saving…",
  move: "Moving…",
  review: "Saving…",
  block: "Saving…",
  "pause-all": "Pausing…",
  "resume-all": "Resuming…",
  answer: "Answering…",
  merge: "Merging…",
};
