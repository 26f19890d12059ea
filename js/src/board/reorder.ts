import { useState } from "preact/hooks";
import { useConnection } from "../hooks";
import { target } from "./actions";
import type { Drop } from "./drag";
import type { Page, Query, Row } from "./protocol";
import { isTree } from "./query";
import type { Steering } from "./steering";

/** A row that stays at this place in the list, even if the page no longer has it. */
export interface Kept {
  row: Row;
  index: number;
}

export interface Reordering {
  /** A row on its way to another page. Keeping it keeps the focus on it. */
  carried: Kept | null;
  areSiblings(one: Row, other: Row): boolean;
  /** Puts a row before or after a sibling on the page. */
  moveBeside(row: Row, other: Row, side: Drop["side"]): Promise<unknown>;
  /** Moves a row past its next sibling up or down, and turns to the page where it lands. */
  step(row: Row, direction: number): Promise<void>;
}

export interface Shown {
  page: Page;
  query: Query;
  /** Whether the page is the one that the query asks for yet. */
  current: boolean;
}

export function useReordering(
  { page, query, current }: Shown,
  pageSize: number,
  { run, tell }: Steering,
  turnTo: (offset: number) => void,
): Reordering {
  const connection = useConnection();
  const [trip, setTrip] = useState<(Kept & { landed?: boolean }) | null>(null);
  const carried = trip?.landed && current ? null : trip;
  if (trip && !carried) setTrip(null);

  const areSiblings = (one: Row, other: Row) =>
    one.plan === other.plan && (!isTree(query) || one.parent?.id === other.parent?.id);
  const siblingsOf = (row: Row) =>
    [...page.rows, ...(page.following ?? [])].filter((other) => areSiblings(row, other));
  const placeOf = (row: Row, rows: Row[]) => rows.findIndex(({ id }) => id === row.id);
  const moveBefore = (row: Row, before: string | null) =>
    run({ type: "move", ...target(row), before });

  async function moveBeside(row: Row, other: Row, side: Drop["side"]) {
    const siblings = siblingsOf(row);
    const before = siblings[placeOf(other, siblings) + (side === "after" ? 1 : 0)]?.id ?? null;
    const next = siblings[placeOf(row, siblings) + 1]?.id ?? null;
    if (before !== row.id && before !== next) await moveBefore(row, before);
  }

  /** The first row to pass the test, going up or down from an offset. Subtasks can fill pages. */
  async function seek(start: number, direction: number, test: (row: Row) => boolean) {
    for (let offset = start; offset >= 0 && offset < page.total; offset += direction * pageSize) {
      const { rows, following } = await connection.ask<Page>({ type: "page", ...query, offset });
      const row = direction < 0 ? rows.findLast(test) : rows.find(test);
      if (row)
        return { row, offset, later: [...rows.slice(rows.indexOf(row) + 1), ...(following ?? [])] };
    }
  }

  async function step(row: Row, direction: number) {
    if (carried) return;
    const siblings = siblingsOf(row);
    const place = placeOf(row, siblings);
    const neighbour = siblings[place + direction];
    const landsBefore = direction < 0 ? neighbour : siblings[place + 2];
    const hasMorePages = direction < 0 ? query.offset : query.offset + pageSize < page.total;
    if (!hasMorePages || (landsBefore && page.rows.includes(landsBefore))) {
      if (neighbour) await moveBeside(row, neighbour, direction < 0 ? "before" : "after");
      return;
    }
    const kept = { row, index: placeOf(row, page.rows) };
    setTrip(kept);
    try {
      await (direction < 0 ? carryUp(row) : neighbour && carryDown(row, neighbour));
    } catch (error) {
      tell((error as Error).message);
    }
    setTrip({ ...kept, landed: true });
  }

  async function carryUp(row: Row) {
    const isParent = (other: Row) => other.id === row.parent?.id && isTree(query);
    const stops = (other: Row) =>
      areSiblings(row, other) || other.plan !== row.plan || isParent(other);
    if (page.rows.slice(0, placeOf(row, page.rows)).some(stops)) return;
    const above = await seek(query.offset - pageSize, -1, stops);
    if (above && areSiblings(row, above.row) && (await moveBefore(row, above.row.id)))
      turnTo(above.offset);
  }

  async function carryDown(row: Row, neighbour: Row) {
    const below = await seek(query.offset, 1, ({ id }) => id === neighbour.id);
    const before = below?.later.find((other) => areSiblings(row, other));
    if (!below || !(await moveBefore(row, before?.id ?? null))) return;
    const landed = await seek(query.offset, 1, ({ id }) => id === row.id);
    if (landed) turnTo(landed.offset);
  }

  return { carried, areSiblings, moveBeside, step };
}
