/** A session at a moment, cut from what `panel/logs_report.py` stored about its past. */
import type { Lane, Past, Reply, Session, SessionState, Spend } from "./protocol";

// In milliseconds. Equal times can differ by this much as floats.
const ROUNDING = 0.0004;

type Ranges = Lane["calls"];
const placesIn = (ranges: Ranges) =>
  ranges.flatMap(([from, before]) => Array.from({ length: before - from }, (_, n) => from + n));
const asRanges = (places: number[]): Ranges => places.map((place) => [place, place + 1]);
const sum = (values: (number | null)[]) => values.reduce<number>((a, b) => a + (b ?? 0), 0);
const some = <T>(items: T[]) => (items.length ? items : undefined);

/** `open` is a reply that stands for spend which the log lacks. */
function sumOf(replies: Reply[], open?: Reply): Spend {
  const priced = replies.filter(([, , , cost]) => cost !== null);
  const tokens = (kind: 0 | 1 | 2 | 3) => sum(replies.map(([, , counts]) => counts[kind]));
  return {
    replies: replies.length,
    priced: priced.length,
    tokens: [tokens(0), tokens(1), tokens(2), tokens(3)],
    cost: sum(priced.map(([, , , cost]) => cost)),
    uncachedCost: sum(priced.map(([, , , , uncached]) => uncached)),
    isPartial: priced.length < replies.length || replies.some((one) => one[5] || one === open),
  };
}

export function stateAt({ toolCalls, latest }: Session, past: Past, at: number): SessionState {
  const next = past.earlier.find((state) => at <= (state.at ?? 0) + ROUNDING) ?? latest;
  const isPast = (time?: number | null) => (time ?? 0) <= at + ROUNDING;
  const hasBegun = (place: number) => isPast(past.placed[place]?.[0] ?? toolCalls[place]?.at);
  const hasEnded = (place: number) => isPast(past.placed[place]?.[1] ?? toolCalls[place]?.end);
  const hasFailed = (place: number) => !!toolCalls[place]?.error && hasEnded(place);
  const open = past.isPartial ? past.replies.findLast(([at]) => isPast(at)) : undefined;
  const spendOf = (replies: Reply[]) => sumOf(replies, open);
  const repliesOf = (lane: Lane) => placesIn(lane.replies).map((n) => past.replies[n] as Reply);

  function timesOf(lane: Lane): number[] {
    const calls = placesIn(lane.calls).flatMap((n) => [toolCalls[n]?.at, toolCalls[n]?.end]);
    const times = [
      ...calls,
      ...repliesOf(lane).flatMap((reply) => (reply[1] ? [reply[0], reply[1]] : [])),
    ];
    return times.filter((time): time is number => !!time && isPast(time)).sort((a, b) => a - b);
  }

  function cut(whole: Lane): Lane {
    const calls = placesIn(whole.calls).filter(hasBegun);
    const replies = placesIn(whole.replies).filter((n) => isPast(past.replies[n]?.[0]));
    const lane = { ...whole, calls: asRanges(calls), replies: asRanges(replies) };
    const files = calls.flatMap((n) => (hasFailed(n) ? [] : (past.files[n] ?? [])));
    const phases = Object.keys(whole.phases ?? {}).flatMap((phase) => {
      const within = repliesOf(lane).filter((reply) => reply[6] === phase);
      return within.length ? [[phase, spendOf(within)]] : [];
    });
    return {
      ...lane,
      spend: spendOf(repliesOf(lane)),
      phases: Object.fromEntries(phases),
      files: whole.state && some([...new Set(files)]),
      findings: undefined,
      history: some(whole.history?.filter((step) => isPast(step.at)) ?? []),
      agents: whole.agents?.map(cut).flatMap((agent) => {
        const times = timesOf(agent);
        return times.length ? { ...agent, activeTime: (times.at(-1) ?? 0) - (times[0] ?? 0) } : [];
      }),
    };
  }

  const together = (key: string, subject: string, lanes: Lane[]): Lane => {
    const joined = (side: "calls" | "replies") => lanes.flatMap((lane) => lane[side]);
    const spend = spendOf(lanes.flatMap(repliesOf));
    return { key, subject, calls: joined("calls"), replies: joined("replies"), spend };
  };

  const everyPrompt = next.prompts.map(cut);
  const wasAsked = (lane: Lane) => !!lane.state && isPast(past.asked[lane.key]);
  const rest = cut(
    together(
      ":outside",
      "Outside any prompt",
      everyPrompt.filter((lane) => !wasAsked(lane)),
    ),
  );
  const hasRest = rest.calls.length > 0 || rest.replies.length > 0;
  let lastActivity = 0;
  const prompts = [...everyPrompt.filter(wasAsked), ...(hasRest ? [rest] : [])].map(
    (lane): Lane => {
      const start = lane.spans?.[0]?.start;
      const end = timesOf(lane).at(-1) ?? start ?? 0;
      lastActivity = Math.max(lastActivity, end);
      if (!start) return lane;
      const state = isPast(lane.spans?.[0]?.end) ? lane.state : "in_progress";
      return {
        ...lane,
        state,
        spans: [{ start, end, outcome: "in_progress" }],
        activeTime: end - start,
      };
    },
  );

  const byKey = new Map(next.tasks.flatMap((l) => l.deleted ?? l).map((l) => [l.key, l]));
  const tasks = past.versions.flatMap(([key, versions]): Lane | [] => {
    const [whole, version] = [byKey.get(key), versions.findLast((v) => isPast(v.at))];
    if (!whole || !version) return [];
    const { subject, state, description, result, owner, blockedBy, activeTime } = version;
    const running = state === "in_progress" ? Math.max(0, lastActivity - (version.at ?? 0)) : 0;
    const time = activeTime === null ? undefined : activeTime + running;
    return {
      ...cut(whole),
      subject,
      state,
      description,
      result,
      owner,
      blockedBy,
      activeTime: time,
    };
  });

  const deleted = tasks.filter(({ state }) => state === "deleted");
  const gone = `${deleted.length} deleted task${deleted.length > 1 ? "s" : ""}`;
  const all = together("", "", prompts);
  const calls = placesIn(all.calls);
  return {
    at,
    calls: calls.length,
    errors: calls.filter(hasFailed).length,
    spend: all.spend,
    unanswered: calls.filter((n) => !hasEnded(n)),
    tasks: [
      ...tasks.filter(({ state }) => state !== "deleted"),
      ...(deleted.length ? [{ ...together(":deleted", gone, deleted), deleted }] : []),
      ...next.tasks.slice(-1).map(cut),
    ],
    prompts,
  };
}
