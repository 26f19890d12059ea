import { clock, day } from "../format";

export type Interval = [from: number, to: number];

export interface Scale {
  start: number;
  end: number;
  /** From a time to a place between 0 and 1, and back. */
  place(at: number): number;
  time(place: number): number;
  /** Idle stretches, drawn much shorter than they were. */
  gaps: Interval[];
  ticks: { place: number; label: string }[];
}

const MINUTE = 60_000;
const SHORTEST_GAP = 5 * MINUTE;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
const TICK_ROOM = 0.19;

/** A time axis over the busy intervals, on which a night's break does not crush the work. */
export function scaleOf(busy: Interval[]): Scale | null {
  const stretches: Interval[] = [];
  for (const [from, to] of [...busy].sort((a, b) => a[0] - b[0])) {
    const last = stretches.at(-1);
    if (last && from - last[1] < SHORTEST_GAP) last[1] = Math.max(last[1], to);
    else stretches.push([from, Math.max(from, to)]);
  }
  const times = stretches.flat();
  const [start, end] = [times[0], times.at(-1)];
  if (start === undefined || end === undefined) return null;

  const worked = stretches.reduce((sum, [from, to]) => sum + to - from, 0) || 1;
  const gapLength = worked * Math.min(0.03, 0.3 / stretches.length);
  const gaps: Interval[] = [];
  let reached = 0;
  const lengths = times.map((at, index) => {
    const previous = times[index - 1] ?? at;
    const shrinks = index % 2 === 0 && at - previous > gapLength;
    if (shrinks) gaps.push([previous, at]);
    reached += shrinks ? gapLength : at - previous;
    return reached;
  });
  const places = lengths.map((length) => length / (reached || 1));
  const place = (at: number) => interpolate(times, places, at);
  const time = (where: number) => interpolate(places, times, where);
  return { start, end, place, time, gaps, ticks: ticksOf(stretches, worked, place) };
}

function interpolate(from: number[], to: number[], value: number): number {
  const next = from.findIndex((point) => point > value);
  if (next <= 0) return to.at(next) ?? 0;
  const [a = 0, b = 1] = from.slice(next - 1, next + 1);
  const [c = 0, d = 0] = to.slice(next - 1, next + 1);
  return c + ((value - a) / (b - a)) * (d - c);
}

function ticksOf(stretches: Interval[], worked: number, place: Scale["place"]): Scale["ticks"] {
  const step = 1000 * (STEPS.find((seconds) => seconds * 1000 >= worked / 12) ?? 86400);
  const ticks: Scale["ticks"] = [];
  let lastDay: string | undefined;
  for (const [from, to] of stretches) {
    for (let at = from; at <= to; at = (Math.floor(at / step) + 1) * step) {
      const where = place(at);
      const room = TICK_ROOM * (ticks.at(-1)?.label.includes(" ") ? 1.5 : 1);
      if (where > 0.86 || where - (ticks.at(-1)?.place ?? -1) < room) continue;
      const date = lastDay && lastDay !== day(at) ? `${day(at)} ` : "";
      ticks.push({ place: where, label: date + clock(at, step < MINUTE && !date) });
      lastDay = day(at);
    }
  }
  return ticks;
}
