/** Numbers and times as short text, and the one rule for searching text. */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const money = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const toZone = new Intl.DateTimeFormat("en", { timeZoneName: "short" });
const hours = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
const toMinute = new Intl.DateTimeFormat("en", hours);
const toSecond = new Intl.DateTimeFormat("en", { ...hours, second: "2-digit" });
const toDay = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

export const count = (value: number) => whole.format(value);
export const roughly = (value: number) => compact.format(value);
export const plural = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clock = (at: number, seconds = true) => (seconds ? toSecond : toMinute).format(at);
/** The name of the browser's zone, which every clock here is in. */
export const zone = (at: number) =>
  toZone.formatToParts(at).find(({ type }) => type === "timeZoneName")?.value ?? "";
export const day = (at: number) => toDay.format(at);

export function dayAndClock(at: number): string {
  const year = new Date(at).getFullYear();
  return `${day(at)}${year === new Date().getFullYear() ? "" : ` ${year}`}, ${clock(at, false)}`;
}

export function moment(at: number): string {
  return new Date(at).toDateString() === new Date().toDateString() ? clock(at) : dayAndClock(at);
}

export function duration(milliseconds: number): string {
  const seconds = Math.max(0, milliseconds / 1000);
  if (seconds < 9.95) return `${seconds.toFixed(1)}s`;
  const s = Math.round(seconds);
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** As `dollars` in `core/text.py`: a lower bound is rounded down, so that it stays one. */
export function dollars(cost: number, isFloor = false): string {
  if (isFloor) return `≥ ${money.format(Math.floor(Number((cost * 100).toFixed(6))) / 100)}`;
  // By toFixed, which rounds as Python does.
  return cost > 0 && cost < 0.005 ? "<$0.01" : money.format(Number(cost.toFixed(2)));
}

/** So many a second, a minute or an hour, whichever reads best. */
export function rate(perMinute: number): string {
  if (perMinute >= 120) return `${roughly(perMinute / 60)}/s`;
  return perMinute >= 1 ? `${roughly(perMinute)}/min` : `${roughly(perMinute * 60)}/h`;
}

export function matches(search: string, ...texts: (string | null | undefined)[]): boolean {
  const words = search.toLowerCase().match(/\S+/g);
  const text = words && texts.join("\n").toLowerCase();
  return !words || words.every((word) => text?.includes(word));
}
