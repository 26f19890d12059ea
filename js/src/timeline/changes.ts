import type { Change, State } from "../protocol";

export interface Span {
  from: number;
  to: number;
  /** How the stretch of work ended; `in_progress` if it has not. */
  outcome: State;
}

/** The changes made by a moment, or all of them. One with no time counts from the start. */
export const upTo = (changes: Change[], at: number | null) =>
  at === null ? changes : changes.filter((change) => (change.at ?? 0) <= at);

/** A task's state and subject after these changes; nothing if it did not exist yet. */
export function standing(changes: Change[]): { state: State; subject?: string } | undefined {
  const state = changes.at(-1)?.state;
  return state && { state, subject: changes.findLast((change) => change.subject)?.subject };
}

/** The stretches in progress. A task finished with no start gets one of no length. */
export function spansOf(changes: Change[], end: number): Span[] {
  const spans: Span[] = [];
  let from: number | undefined;
  let previous: State | undefined;
  for (const { at, state } of changes) {
    if (at === null || state === previous) continue;
    previous = state;
    if (state === "in_progress") {
      from = at;
    } else if (from !== undefined || state === "completed" || state === "failed") {
      spans.push({ from: from ?? at, to: at, outcome: state });
      from = undefined;
    }
  }
  if (from !== undefined) spans.push({ from, to: Math.max(from, end), outcome: "in_progress" });
  return spans;
}

export const lengthOf = (spans: Span[]) => spans.reduce((sum, s) => sum + s.to - s.from, 0);
export const timesOf = (changes: Change[]) => changes.flatMap(({ at }) => (at === null ? [] : at));
