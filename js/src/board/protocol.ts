/** The messages of a board's panel. `panel/board_protocol.py` is the other end. */
import type { Said, ToolCall } from "../logs/protocol";
import type { Counts, Span, State, Status, View } from "../protocol";

/** A task's state from `at` on. `subject` is set only if it differs from the current one. */
export interface Step {
  at: number | null;
  state: State;
  activeTime: number;
  subject?: string;
}

export interface Timeline {
  steps: Step[];
  spans: Span[];
}

/** Another task, named from this one. */
export interface Link {
  id: string;
  subject: string;
  status: Status;
}

/** What agents spent. Tokens and cost are absent where unknown, and `floor` means at least. */
export interface Usage {
  calls: number;
  errors?: number;
  tokens?: number;
  cost?: number;
  floor?: boolean;
}

export type NeedKind = "question" | "approval" | "review" | "budget" | "permission" | "edit";

/** An open request of the board's inbox. */
export interface Need {
  id: string;
  kind: NeedKind;
  text: string;
  options: string[];
  askedBy: string;
  askedAt: number;
  task?: Link;
  /** The text is too long for a frame, and was cut. */
  clipped?: boolean;
  /** The name and the lines of each argument that is too long for the call in `text`. */
  longArguments?: [name: string, text: string][];
  /** A client's own dialog, which is answered there. */
  inTerminal?: boolean;
  budget?: number;
}

export interface Row {
  id: string;
  plan: string;
  subject: string;
  status: Status;
  interrupted?: boolean;
  /** The subject is too long for a row, and was cut. */
  clipped?: boolean;
  description?: string;
  result?: string;
  note?: string;
  owner?: string;
  blockers?: Link[];
  progress?: [done: number, total: number | null];
  started?: number;
  finished?: number;
  /** How much of the time since `started` it was not worked on. */
  idle?: number;
  attempts?: number;
  job?: string;
  delivery?: "queued" | "delivered";
  timeline?: Timeline;
  exitCode?: number;
  /** Whether an agent or running code holds it. */
  held?: boolean;
  parent?: Link;
  /** How deep it lies, on a page that is a tree. */
  depth?: number;
  /** Subtasks at any depth. Their spend is part of `usage`. */
  subtasks?: [done: number, total: number];
  usage?: Usage;
  activity?: string;
  /** A request, a task above it that is paused or over its budget, or an idle client's prompt. */
  waiting?: NeedKind | "parent" | "prompt";
  /** How its check stands, if it has one. */
  check?: "set" | "passed" | "failed";
  review?: boolean;
  budget?: number;
  /** What its budget has counted, since it last started afresh, in tasks that it ran too. */
  counted?: number;
  budgetRefused?: boolean;
  /** Its delegated run left changes in a worktree. */
  unmerged?: boolean;
  whyInterrupted?: string;
}

export function stateOf({ status, interrupted, waiting }: Row): State {
  if (status !== "in_progress") return status;
  return interrupted ? "interrupted" : waiting ? "waiting" : status;
}

export interface Query {
  view: View;
  plan: string | null;
  status: Status | null;
  search: string;
  offset: number;
  /** The tasks whose subtasks are collapsed. */
  folded: string[];
}

export interface Page {
  rows: Row[];
  total: number;
  /** The next siblings on later pages, so that a task can be dropped at the end of this one. */
  following?: Row[];
  /** In the board view, how many tasks each column would hold in full. */
  totals?: Counts;
}

export interface Job {
  session: string | null;
  pid: number | null;
  host: string | null;
  command: string;
  state: string;
  exit_code: number | null;
}

export interface Verdict {
  at: number | null;
  /** Null if the check could not run. */
  passed: boolean | null;
  command: string;
  output: string;
}

export interface Detail {
  row: Row;
  notes: string[];
  earlierNotes: number;
  extras: [label: string, value: string][];
  jobs: Job[];
  log: string;
  history: { at: number | null; actor: string | null; via: string | null; what: string }[];
  /** The plan's first pending task. */
  front?: string | null;
  /** The ids of all that it waits for, and the first of those tasks. */
  blockedBy: string[];
  blockers: Link[];
  check: string;
  /** Newest first. */
  verdicts: Verdict[];
  /** The sessions that were metered on it, the latest first. */
  sessions: string[];
}

export interface FileChange {
  path: string;
  added: number;
  removed: number;
  diff: string;
}

/** What a task's delegated runs did. `total` also counts the files that were left out. */
export interface Changes {
  files: FileChange[];
  total: number;
  /** Why there is no diff. */
  problem: string;
  worktree: string;
  /** What came of the merge, once there has been one. */
  merged: string;
  verdict: Verdict | null;
  usage: Usage | null;
}

/** A message, or a call with the start of its result. */
export interface Entry {
  key: string;
  session: string;
  at: number;
  message?: Said;
  call?: ToolCall;
  result?: string;
}

/** How fast a plan's latest tasks were finished, and when the last one was. */
export interface Pace {
  perMinute: number;
  last: number;
}

/** A client at work on this board, with or without tasks. `usage` is all that it spent. */
export interface LiveSession {
  id: string;
  agent: string;
  state: "working" | "waiting" | "idle";
  prompt: string;
  activity: string;
  usage?: Usage;
}

export interface Outside {
  usage: Usage;
  activity: string;
  activeAt: number;
  session: string;
  isShown?: boolean;
}

export interface Plan {
  /** How many of those in progress have lost their worker. */
  interrupted?: number;
  name: string;
  counts: Counts;
  mirrored: boolean;
  usage?: Usage;
  pace?: Pace;
}

export interface BoardFrame {
  kind: "board";
  version: string;
  at: number;
  label: string;
  location: string | null;
  plan: string;
  plans: Plan[];
  page: Page;
  /** The first tasks in progress, if the board has more than one page. */
  running: Row[] | null;
  pageSize: number;
  columnSize: number;
  writable: boolean;
  canAnswer: boolean;
  /** The oldest open requests, and how many there are in all. */
  needs: Need[];
  totalNeeds: number;
  /** Work that belongs to no task. */
  outside: Outside | null;
  sessions: LiveSession[];
  /** Deleted tasks whose job still runs. */
  deletedJobs: Row[];
  /** What the task file left uncertain. */
  warnings: string[];
  isAllPaused?: boolean;
}

export type StatusVerb = "start" | "pause" | "reopen" | "complete" | "fail" | "delete" | "stop";
export type Field = "subject" | "description" | "owner" | "check" | "budget" | "parent";

export type Command =
  | { type: "add"; plan: string; text: string; parent?: string }
  | { type: StatusVerb; plan: string; task: string; seen: Status; note?: string }
  | { type: "pause-all" | "resume-all" }
  | { type: "undelete"; plan: string; task: string }
  | { type: "note"; plan: string; task: string; text: string }
  | { type: "edit"; plan: string; task: string; field: Field; text: string }
  | { type: "review"; plan: string; task: string; wanted: boolean }
  | { type: "block"; plan: string; task: string; blockers: string[] }
  | { type: "answer"; request: string; text: string }
  | { type: "merge"; task: string }
  | { type: "move"; plan: string; task: string; before: string | null };

/** Only adding has one. */
export interface Outcome {
  task?: string;
  existed?: boolean;
}

export type BoardQuestion =
  | ({ type: "page" } & Query)
  | { type: "task"; task: string }
  | { type: "changes"; task: string }
  | { type: "taskLog"; task: string; since: number | null; earlier: number }
  | { type: "need"; request: string };

export interface BoardAnswers {
  page: Page;
  task: Detail;
  need: Need;
  taskLog: { entries: Entry[]; hasEarlier: boolean; warning?: string };
  changes: Changes;
}

export interface BoardReport {
  tasks: Detail[];
}
