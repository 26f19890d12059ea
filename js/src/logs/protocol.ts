/** The messages of the logs' panel. `panel/logs_protocol.py` is the other end. */
import type { Span, Status } from "../protocol";

/** Where a search or a kind of trouble shows. `count` is that of its session, if it is known. */
export interface Hit {
  lane: string;
  call: string;
  at: number | null;
  excerpt: string;
  count?: number;
}

export interface SessionRow {
  id: string;
  title: string;
  project: string;
  agent: string;
  start: number | null;
  end: number | null;
  tasks: number;
  completed: number;
  calls: number;
  errors: number;
  time: number | null;
  /** Of the priced replies. `isPartial` says that more was spent. */
  cost: number | null;
  isPartial?: boolean;
  /** The cost within the share that the list is narrowed to. */
  part?: number | null;
  isPartPartial?: boolean;
  hit?: Hit;
  parent?: string;
}

export interface SessionPage {
  rows: SessionRow[];
  total: number;
  warning?: string;
  /** The search stopped early, so the total is a lower bound. */
  hasMore?: boolean;
}

export interface ToolCall {
  id: string;
  tool: string;
  summary?: string;
  at?: number;
  end?: number;
  error?: boolean;
  unrun?: "refused" | "cancelled";
  /** Set by the browser, where the slider stands before the result. */
  isPending?: boolean;
  agent?: string;
}

/** Sums over replies. The costs are those of the `priced` ones. */
export interface Spend {
  replies: number;
  priced: number;
  tokens: [input: number, output: number, cacheRead: number, cacheWrite: number];
  cost: number;
  uncachedCost: number;
  isPartial?: boolean;
}

export interface Finding {
  name: string;
  text: string;
  call: string | null;
}

export interface Step {
  at: number | null;
  state: Status;
  actor: string;
}

/** A task, a prompt, a subagent or leftover work. Only tasks and prompts have a `state`. */
export interface Lane {
  key: string;
  subject: string;
  /** Ranges of places in the session's `toolCalls`. */
  calls: [from: number, before: number][];
  replies: [from: number, before: number][];
  spend: Spend;
  spans?: Span[];
  activeTime?: number;
  agents?: Lane[];
  id?: string;
  state?: Status;
  description?: string;
  result?: string;
  owner?: string;
  blockedBy?: string[];
  files?: string[];
  findings?: Finding[];
  history?: Step[];
  deleted?: Lane[];
  phases?: Record<string, Spend>;
}

export interface SessionState {
  /** `null` is the end. */
  at: number | null;
  calls: number;
  errors: number;
  spend: Spend;
  /** The places of the calls whose result had not come yet. */
  unanswered: number[];
  tasks: Lane[];
  prompts: Lane[];
}

export interface Incident {
  at: number | null;
  kind: string;
  detail: string;
  cost: number | null;
  call: string;
  lanes: string[];
}

export interface Session {
  row: SessionRow;
  toolCalls: ToolCall[];
  /** All the moments at which something was logged, in order. */
  times: number[];
  taskMoments: number[];
  promptMoments: number[];
  latest: SessionState;
  whyNoTasks: string;
  whyMissing: string[];
  incidents: Incident[];
  /** The session that this one was started from, and those started from it. */
  family?: SessionRow[];
}

/** A part of the logs, whose sessions the list can be narrowed to by its `key`. */
export interface Share {
  key: string;
  label: string;
  count: number;
  sessions: number;
  cost: number | null;
  isPartial?: boolean;
  /** The days of a week or a month, the months of a year, or what "9 others" stands for. */
  parts?: Share[];
}

export interface Overview {
  total: Share;
  agents: number;
  calls: number;
  time: number;
  period: string;
  zone: string;
  periods: Share[];
  models: Share[];
  projects: Share[];
  waste: Share[];
  attention: Share[];
  costliest: { session: string; lane: string; title: string; cost: number; isPartial?: boolean }[];
}

export interface LogsFrame {
  kind: "logs";
  version: string;
  at: number;
  page: SessionPage;
  pageSize: number;
  /** The session in full, when there is only one. */
  only: Session | null;
  overview: Overview | null;
  following: boolean;
  problems: number;
  /** The first few problems. */
  unused: string[];
  /** The moment at which the logs are cut off. */
  until: number | null;
}

export interface Said {
  at: number | null;
  role: "user" | "assistant";
  text: string;
  lanes: string[];
  agent?: string;
}

export interface CallText {
  input: [name: string, value: string][];
  output: string;
  diff?: string;
}

export type Column =
  "title" | "project" | "agent" | "start" | "time" | "tasks" | "calls" | "errors" | "cost" | "part";

export interface SessionsQuestion {
  type: "sessions";
  search: string;
  share: string;
  sort: Column;
  ascending: boolean;
  offset: number;
  /** Whether a search goes on past its first page, and counts the hits. */
  counted?: boolean;
}

export type LogsQuestion =
  | SessionsQuestion
  | { type: "session"; session: string }
  | { type: "asOf"; session: string; at: number }
  | { type: "conversation"; session: string; lane: string }
  | { type: "hits"; session: string; search: string }
  | { type: "call"; session: string; call: string };

export interface LogsAnswers {
  sessions: SessionPage;
  session: Session;
  asOf: SessionState;
  conversation: { said: Said[]; warning?: string };
  call: CallText;
  hits: { hits: Hit[] };
}

export type Reply = [
  at: number,
  end: number | null,
  tokens: Spend["tokens"],
  cost: number | null,
  uncachedCost: number | null,
  isFloor: boolean,
  phase: string,
];

/** A task from `at` on. `activeTime` is that up to then. */
export interface TaskVersion
  extends Pick<Lane, "subject" | "description" | "result" | "owner" | "blockedBy"> {
  at: number | null;
  state: Status;
  activeTime: number | null;
}

export interface Past {
  replies: Reply[];
  versions: [key: string, versions: TaskVersion[]][];
  files: Record<number, string[]>;
  asked: Record<string, number>;
  placed: Record<number, [start: number, end: number]>;
  earlier: SessionState[];
  isPartial?: boolean;
}

export interface SessionText {
  said?: Said[];
  calls?: Record<string, CallText>;
  warning?: string;
}

/** `pasts` and `texts` are in the order of `sessions`. */
export interface LogsReport {
  sessions: Session[];
  pasts: Past[];
  shares: Record<string, Record<string, { cost: number | null; isPartial?: boolean; hit?: Hit }>>;
  texts?: SessionText[];
}
