/** What Python's `nbtasks.views` sends and accepts. Times are milliseconds since the epoch. */

export const STATUSES = ["pending", "in_progress", "paused", "completed", "failed"] as const;
export type Status = (typeof STATUSES)[number] | "deleted";
/** An interrupted task is in progress to the board, but must not look like one that runs. */
export type State = Status | "interrupted";
export type Counts = Partial<Record<Status, number>>;
export type View = "list" | "board" | "timeline";

/** A step in a task's life. `subject` is there when the step set it. */
export interface Change {
  at: number | null;
  state: State;
  subject?: string;
  actor?: string | null;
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
  blockers?: { id: string; subject: string; status: Status }[];
  progress?: [done: number, total: number | null];
  started?: number;
  finished?: number;
  attempts?: number;
  job?: string;
  delivery?: "queued" | "delivered";
  changes?: Change[];
}

export interface Query {
  view: View;
  plan: string | null;
  status: Status | null;
  search: string;
  offset: number;
}

export interface Page {
  rows: Row[];
  total: number;
  /** The row after the last one, so that a task can be dropped at the end of a page. */
  following?: Row;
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
}

export interface Plan {
  name: string;
  counts: Counts;
  mirrored: boolean;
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
}

export interface SessionRow {
  id: string;
  title: string;
  project: string | null;
  start: number | null;
  end: number | null;
  tasks: number;
  completed: number;
  calls: number;
  cost: number | null;
}

export interface SessionPage {
  rows: SessionRow[];
  total: number;
}

export interface Finding {
  name: string;
  text: string;
  call?: string | null;
}

/** A unit of work in a log: a task or a prompt. */
export interface Unit {
  key: string;
  id: string;
  subject: string;
  description?: string;
  owner?: string;
  result?: string;
  blockedBy?: string[];
  files?: string[];
  findings?: Finding[];
  changes: Change[];
}

/** `task` and `prompt` index the session's units, and `agent` its subagents. */
export interface Work {
  at?: number;
  task?: number;
  prompt?: number;
  agent?: number;
}

export interface Call extends Work {
  id: string;
  end?: number;
  tool: string;
  summary?: string;
  error?: boolean;
}

export interface Reply extends Work {
  phase?: string;
  tokens: [input: number, output: number, cacheRead: number, cacheWrite: number];
  cost?: number;
  /** Without the cache reads. */
  uncachedCost?: number;
}

export interface Session extends SessionRow {
  taskUnits: Unit[];
  promptUnits: Unit[];
  agents: string[];
  toolCalls: Call[];
  replies: Reply[];
  whyNoTasks: string;
}

export interface LogsFrame {
  kind: "logs";
  version: string;
  at: number;
  page: SessionPage;
  pageSize: number;
  /** The session in full, when there is only one. */
  only: Session | null;
  following: boolean;
  problems: number;
}

/** The source could not be read. */
export interface BrokenFrame {
  kind: "broken";
  version: string;
  at: number;
  error: string;
}

export type Frame = BoardFrame | LogsFrame | BrokenFrame;

export type StatusVerb = "start" | "pause" | "reopen" | "complete" | "fail" | "delete" | "stop";
export type Field = "subject" | "description" | "owner";

export type Command =
  | { type: "add"; plan: string; text: string }
  | { type: StatusVerb; plan: string; task: string; seen: Status }
  | { type: "undelete"; plan: string; task: string }
  | { type: "note"; plan: string; task: string; text: string }
  | { type: "edit"; plan: string; task: string; field: Field; text: string }
  | { type: "move"; plan: string; task: string; before: string | null };

export type Question =
  | { type: "sync"; version: string }
  | ({ type: "page" } & Query)
  | { type: "task"; task: string }
  | { type: "sessions"; search: string; offset: number }
  | { type: "session"; session: string };

export type Request = Command | Question;

export interface Answers {
  sync: null;
  page: Page;
  task: Detail;
  sessions: SessionPage;
  session: Session;
}

export interface Outcome {
  task: string;
  existed: boolean;
}

export interface Answer {
  rid: string;
  value?: unknown;
  error?: string;
  frame?: Frame;
  now?: number;
}
