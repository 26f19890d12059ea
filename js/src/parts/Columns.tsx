import type { ComponentChild } from "preact";
import { count } from "../format";
import { type Counts, STATUSES, type Status } from "../protocol";
import { StatusMark, WORDS } from "./StatusMark";

interface Props<T> {
  items: T[];
  totals?: Counts;
  card(item: T): ComponentChild;
  onShowAll?(status: Status): void;
}

/** Items in the order that the columns show them. */
export const byColumn = <T extends { status: Status }>(items: T[]) =>
  STATUSES.flatMap((status) => items.filter((item) => item.status === status));

export function Columns<T extends { status: Status }>(props: Props<T>) {
  return (
    <div class="nbt-columns">
      {STATUSES.map((status) => {
        const items = props.items.filter((item) => item.status === status);
        const total = props.totals?.[status] ?? items.length;
        return (
          <div key={status} class="nbt-column" data-column={status}>
            <div class="nbt-column-head">
              <StatusMark state={status} />
              {count(total)}
            </div>
            <ul aria-label={WORDS[status]}>{items.map(props.card)}</ul>
            {total > items.length && (
              <button type="button" class="nbt-link" onClick={() => props.onShowAll?.(status)}>
                List all {count(total)}
              </button>
            )}
          </div>
        );
      })}
    </div>
  );
}
