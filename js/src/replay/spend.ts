import { dollars } from "../format";
import type { Reply } from "../protocol";

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export const tokensOf = (replies: Reply[], kind?: 0 | 1 | 2 | 3) =>
  sum(replies.map(({ tokens }) => (kind === undefined ? sum(tokens) : tokens[kind])));

/** The cost as text. An unknown price is not zero, so a partly priced sum is a lower bound. */
export function costOf(replies: Reply[], withCacheReads = true): string {
  const known = replies.flatMap(
    (reply) => (withCacheReads ? reply.cost : reply.uncachedCost) ?? [],
  );
  if (!known.length) return replies.length && withCacheReads ? "no price" : "";
  return known.length < replies.length ? `≥ $${sum(known).toFixed(2)}` : dollars(sum(known));
}
