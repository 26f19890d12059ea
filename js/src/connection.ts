import type { Answer, Frame, Request } from "./transports/messages";

/** What is open, and for logs also how the list of sessions is narrowed, sorted and paged. */
export const NOTHING_SELECTED = {
  session: "",
  selected: "",
  call: "",
  /** The time of the message or incident to show. */
  at: "",
  search: "",
  share: "",
  sort: "",
  page: "",
};
export type Selection = typeof NOTHING_SELECTED;

/** How messages travel: a widget's comm, HTTP, or a report's own data. Any may be lost. */
export interface Transport {
  kind: "kernel" | "server" | "report";
  frame: Frame;
  /** How often to check that our frame is the latest; never if absent. */
  syncEvery?: number;
  /** A report that was written without messages, inputs and outputs. */
  lacksText?: boolean;
  open?(connection: Connection): () => void;
  send(request: Request & { rid: string }, connection: Connection): void;
  share?(selection: Selection, isCompletion: boolean): void;
}

interface Outstanding {
  settle(answer: Answer): void;
  timer?: number;
  isChange: boolean;
}

const FIRST_RETRY = 2500;
const LAST_RETRY = 60_000;
// Checks keep an idle kernel from being shut down, so an unattended panel stops them.
const UNATTENDED = 10 * 60_000;

/** One view's connection to Python. A request is sent again, under the same id, until it is answered or `failed`. */
export class Connection {
  frame: Frame;
  selection: Selection = NOTHING_SELECTED;
  /** The other end is known to be gone. */
  lost = false;
  /** A request has gone unanswered for a while. */
  slow = false;
  /** Python's clock minus ours. */
  skew = 0;

  private listeners = new Set<() => void>();
  private outstanding = new Map<string, Outstanding>();
  private prefix = Math.random().toString(36).slice(2);
  private sent = 0;
  private syncing = false;
  private attendedAt = Date.now();

  constructor(readonly transport: Transport) {
    this.frame = transport.frame;
  }

  /** Starts listening. Returns the function that stops. */
  open(isShown: () => boolean): () => void {
    const { syncEvery, kind } = this.transport;
    const close = this.transport.open?.(this);
    const check = () => {
      const attended = kind === "server" || Date.now() - this.attendedAt < UNATTENDED;
      if (attended && isShown()) this.sync();
    };
    const timer = syncEvery && window.setInterval(check, syncEvery);
    if (syncEvery) this.sync();
    return () => {
      close?.();
      clearInterval(timer);
      for (const entry of this.outstanding.values()) clearTimeout(entry.timer);
    };
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  ask<T>(request: Request, isChange = false): Promise<T> {
    const rid = `${this.prefix}-${++this.sent}`;
    return new Promise((resolve, reject) => {
      const entry: Outstanding = {
        settle: ({ error, value }) => (error ? reject(new Error(error)) : resolve(value as T)),
        isChange,
      };
      const attempt = (patience: number) => {
        entry.timer = window.setTimeout(() => {
          this.update({ slow: true });
          // A busy kernel queues every copy, while a server that is back should be seen at once.
          const queues = this.transport.kind === "kernel";
          attempt(queues ? Math.min(patience * 2, LAST_RETRY) : patience);
        }, patience);
        this.transport.send({ ...request, rid }, this);
      };
      this.outstanding.set(rid, entry);
      attempt(FIRST_RETRY);
    });
  }

  /** Answers reach every view of a widget: all take the frame, and one the value. */
  receive(answer: Answer): void {
    if (answer.now) this.skew = answer.now - Date.now();
    if (answer.frame) this.push(answer.frame);
    const entry = this.outstanding.get(answer.rid);
    if (!entry) return;
    clearTimeout(entry.timer);
    this.outstanding.delete(answer.rid);
    if (this.lost || this.slow) this.update({ lost: false, slow: false });
    entry.settle(answer);
  }

  /** A change is not tried again, or it would be made long after the person gave it up. */
  failed(rid: string): void {
    this.update({ lost: true });
    const entry = this.outstanding.get(rid);
    if (!entry?.isChange) return;
    clearTimeout(entry.timer);
    this.outstanding.delete(rid);
    const error =
      "No answer came, and this will not be sent again. Repeat it unless it shows as done.";
    entry.settle({ rid, error });
  }

  push(frame: Frame): void {
    if (frame.at < this.frame.at || frame.version === this.frame.version) return;
    this.attend();
    this.update({ frame, lost: false });
  }

  attend(): void {
    this.attendedAt = Date.now();
  }

  /** A completion only fills in what a link left out, and so is no step for Back to undo. */
  select(change: Partial<Selection>, isCompletion = false): void {
    // An open call or message belongs to the selected row, and a page to its list.
    const call = "selected" in change && { call: "", at: "" };
    const page = ("search" in change || "share" in change || "sort" in change) && { page: "" };
    this.update({ selection: { ...this.selection, ...call, ...page, ...change } });
    this.transport.share?.(this.selection, isCompletion);
  }

  update(change: Partial<Pick<Connection, "frame" | "selection" | "lost" | "slow">>): void {
    Object.assign(this, change);
    for (const listener of this.listeners) listener();
  }

  private sync(): void {
    if (this.syncing) return;
    this.syncing = true;
    const done = () => {
      this.syncing = false;
    };
    this.ask({ type: "sync", version: this.frame.version }).then(done, done);
  }
}
