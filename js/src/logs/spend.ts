import { dollars } from "../format";
import type { Spend } from "./protocol";

export const tokensOf = ({ tokens }: Spend) => tokens.reduce((total, some) => total + some);

/** A cost as text. An unknown price is not zero, and a floor is marked as one. */
export function costText(cost: number | null, isPartial = false): string {
  if (cost === null) return isPartial ? "no price" : "";
  return dollars(cost, isPartial);
}

export function costOf(spend: Spend, withCacheReads = true): string {
  if (!spend.priced) return withCacheReads ? costText(null, spend.isPartial) : "";
  return costText(withCacheReads ? spend.cost : spend.uncachedCost, spend.isPartial);
}
