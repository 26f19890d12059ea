import { Columns } from "../parts/Columns";
import { Handle, Item } from "../parts/Rows";
import type { Status } from "../protocol";
import { change, VERB_FOR } from "./actions";
import { type Drop, drag } from "./drag";
import { type Page, type Row, stateOf } from "./protocol";
import { Spend } from "./Spend";
import { Elapsed, Remarks, Tags, TaskProgress } from "./Summary";
import { useSteering } from "./steering";

/** A column for each status. Dropping a card in another column changes its status. */
export function TaskColumns(props: {
  page: Page;
  namePlans: boolean;
  onShowAll(status: Status): void;
}) {
  const { writable, run } = useSteering();

  function onPointerDown(press: PointerEvent) {
    const key = (press.target as Element).closest<HTMLElement>("[data-key]")?.dataset.key;
    const row = props.page.rows.find(({ id }) => id === key);
    if (!row || !writable) return;
    const accept = (under: Element): Drop | undefined => {
      const element = under.closest<HTMLElement>("[data-column]");
      if (element && element.dataset.column !== row.status) return { element, side: "inside" };
    };
    drag(press, accept, ({ element }) => {
      run(change(row, VERB_FOR[element.dataset.column as Status]));
    });
  }

  const card = (row: Row) => (
    <Item key={row.id} itemKey={row.id} kind="card" state={stateOf(row)}>
      {(props.namePlans || row.parent) && (
        <div class="nbt-trail">
          {[props.namePlans && row.plan, row.parent?.subject].filter(Boolean).join(" › ")}
        </div>
      )}
      <Handle itemKey={row.id} text={row.subject} />
      {row.description && <div class="nbt-description">{row.description}</div>}
      <Remarks row={row} />
      <TaskProgress row={row} />
      <div class="nbt-meta">
        <span class="nbt-id">#{row.id}</span>
        <Tags row={row} />
        <Spend usage={row.usage} budget={row.budget} counted={row.counted} />
        <Elapsed row={row} />
      </div>
    </Item>
  );

  const { rows, totals } = props.page;
  return (
    <div onPointerDown={onPointerDown}>
      <Columns items={rows} totals={totals} card={card} onShowAll={props.onShowAll} />
    </div>
  );
}
