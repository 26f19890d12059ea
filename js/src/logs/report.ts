import { matches } from "../format";
import type { Request } from "../transports/messages";
import { stateAt } from "./past";
import type {
  Hit,
  LogsFrame,
  LogsReport,
  Session,
  SessionRow,
  SessionsQuestion,
  SessionText,
} from "./protocol";

const AROUND_HIT = 60;

/** Answers from what a report carries. */
export function lookUpLogs(report: LogsReport, { pageSize }: LogsFrame, request: Request) {
  if (request.type === "sessions") {
    const rows = listed(report, request);
    return { rows: rows.slice(request.offset, request.offset + pageSize), total: rows.length };
  }
  if (!("session" in request)) return;
  const ids = report.sessions.map(({ row }) => row.id);
  const [start, ...others] = ids.filter((id) => id.startsWith(request.session));
  const place = ids.indexOf(start && !others.length ? start : request.session);
  const [session, past, text] = [
    report.sessions[place],
    report.pasts[place],
    report.texts?.[place],
  ];
  if (!session || !past) return;
  if (request.type === "session") return session;
  if (request.type === "asOf") return stateAt(session, past, request.at);
  if (request.type === "hits") return { hits: hitsOf(session, text, request.search) };
  if (request.type === "call") return text?.calls?.[request.call];
  if (request.type === "conversation" && text) {
    return {
      said: text.said?.filter(({ lanes }) => lanes.includes(request.lane)) ?? [],
      warning: text.warning,
    };
  }
}

function listed(report: LogsReport, { search, share, sort, ascending }: SessionsQuestion) {
  const parts = share ? new Map(Object.entries(report.shares[share] ?? {})) : null;
  const rows = report.sessions.flatMap((session, place): SessionRow | [] => {
    const { row, latest } = session;
    const part = parts?.get(row.id);
    if (parts && !part) return [];
    const tasks = latest.tasks.flatMap((lane) => lane.deleted ?? (lane.state ? lane : []));
    const hits = hitsOf(session, report.texts?.[place], search);
    const hit = hits[0] && { ...hits[0], count: hits.length };
    const isNamed = matches(search, row.id, row.title, row.project, ...tasks.map((t) => t.subject));
    const within = { part: part?.cost, isPartPartial: part?.isPartial };
    return hit || isNamed ? { ...row, ...within, hit: hit ?? part?.hit } : [];
  });
  const value = (row: SessionRow) => {
    const found = row[sort];
    return typeof found === "string" ? found.toLowerCase() || null : (found ?? null);
  };
  return rows.sort((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return a === b ? 0 : a < b === ascending ? -1 : 1;
  });
}

function hitsOf(session: Session, text: SessionText | undefined, search: string): Hit[] {
  const needle = search.trim().toLowerCase();
  if (!needle) return [];
  const errors = session.incidents
    .filter(({ kind }) => kind === "api_error")
    .map((one) => ({ ...one, text: `API error: ${one.detail}` }));
  const places = [
    ...[...(text?.said ?? []), ...errors].map(({ lanes, at, text }) => ({
      lane: lanes[0] ?? "",
      call: "",
      at,
      text,
    })),
    ...session.toolCalls.flatMap(({ id, at = null }) => {
      const { input = [], output = "" } = text?.calls?.[id] ?? {};
      const texts = [input.map(([, value]) => value).join("\n"), output];
      return texts.map((text) => ({ lane: "", call: id, at, text }));
    }),
  ];
  return places
    .flatMap(({ text, ...place }) => {
      const start = text.toLowerCase().indexOf(needle);
      const around = [Math.max(0, start - AROUND_HIT), start + needle.length + AROUND_HIT];
      return start < 0 ? [] : { ...place, excerpt: text.slice(...around) };
    })
    .sort((one, other) => (one.at ?? 0) - (other.at ?? 0));
}
