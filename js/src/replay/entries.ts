/** A session as it stood at one moment, with its work divided among tasks or prompts. */
import { plural } from "../format";
import type { Call, Reply, Session, State, Status, Unit, Work } from "../protocol";
import { type Span, spansOf, standing, timesOf, upTo } from "../timeline/changes";
import { type Interval, type Scale, scaleOf } from "../timeline/scale";

export type Grouping = "task" | "prompt";

export const OUTSIDE = ":outside";

export interface Share {
  key: string;
  subject: string;
  calls: Call[];
  replies: Reply[];
  /** The tasks behind a share that stands for several. */
  units?: Unit[];
}

export interface Entry extends Share {
  unit: Unit;
  state: State;
  status: Status;
  spans: Span[];
}

export interface Standing {
  entries: Entry[];
  /** The work that no listed entry has. With the entries it adds up to `whole`. */
  rest: Share[];
  whole: Share;
}

export function standingOf(session: Session, by: Grouping, at: number | null): Standing {
  const share = (key: string, subject: string): Share => ({ key, subject, calls: [], replies: [] });
  const outside = share(OUTSIDE, `Outside any ${by}`);
  const deleted = { ...share(":deleted", ""), units: [] as Unit[] };
  const entries: Entry[] = [];

  const homes = (by === "task" ? session.taskUnits : session.promptUnits).map((unit): Share => {
    const changes = upTo(unit.changes, at);
    const then = standing(changes);
    if (!then) return outside;
    if (then.state === "deleted") {
      deleted.units.push(unit);
      return deleted;
    }
    const entry: Entry = {
      ...share(unit.key, (at !== null && then.subject) || unit.subject),
      unit,
      state: then.state,
      status: then.state === "interrupted" ? "in_progress" : then.state,
      spans: spansOf(changes, at ?? session.end ?? 0),
    };
    entries.push(entry);
    return entry;
  });

  const happened = (work: Work) => at === null || (work.at ?? 0) <= at;
  const whole = share("", session.title);
  whole.calls = session.toolCalls.filter(happened);
  whole.replies = session.replies.filter(happened);
  for (const call of whole.calls) (homes[call[by] ?? -1] ?? outside).calls.push(call);
  for (const reply of whole.replies) (homes[reply[by] ?? -1] ?? outside).replies.push(reply);

  deleted.subject = plural(deleted.units.length, "deleted task");
  const rest: Share[] = deleted.units.length ? [deleted] : [];
  if (by === "task" || outside.calls.length || outside.replies.length) rest.push(outside);
  return { entries, rest, whole };
}

export function momentsOf(units: Unit[]): number[] {
  return units.flatMap((unit) => timesOf(unit.changes)).sort((a, b) => a - b);
}

/** Only what was logged counts as busy: a call may wait all night for its permission. */
export function sessionScale(session: Session): Scale | null {
  const points = [
    ...momentsOf([...session.taskUnits, ...session.promptUnits]),
    ...[session.start, session.end, ...session.replies.map((reply) => reply.at)],
    ...session.toolCalls.flatMap(({ at, end }) => [at, end]),
  ];
  return scaleOf(points.flatMap((at): Interval[] => (at ? [[at, at]] : [])));
}

/** A share's own calls, and a share for each subagent that worked in it. */
export function splitByAgent(whole: Share, names: string[]): { own: Call[]; agents: Share[] } {
  const everything: Work[] = [...whole.calls, ...whole.replies];
  const agents = [...new Set(everything.flatMap((work) => work.agent ?? []))].map((agent) => ({
    key: `${whole.key} agent ${agent}`,
    subject: names[agent] ?? "Subagent",
    calls: whole.calls.filter((call) => call.agent === agent),
    replies: whole.replies.filter((reply) => reply.agent === agent),
  }));
  return { own: whole.calls.filter((call) => call.agent === undefined), agents };
}
