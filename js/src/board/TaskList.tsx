import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { isTyping } from "../focus";
import { useConnection } from "../hooks";
import { Icon, IconButton } from "../parts/Icon";
import { Handle, Item, reveal, useIsTabStop } from "../parts/Rows";
import { StatusMark } from "../parts/StatusMark";
import { actionsFor, change, DELETE, target } from "./actions";
import { type Drop, drag } from "./drag";
import { PauseOrResume } from "./PauseAll";
import { type BoardFrame, type Page, type Row, stateOf } from "./protocol";
import type { Kept, Reordering } from "./reorder";
import { Spend } from "./Spend";
import { Elapsed, Remarks, Tags, TaskProgress } from "./Summary";
import { draftKey, useSteering } from "./steering";
import { Editor } from "./TextEntry";

const DEEPEST = 6;

interface Props {
  page: Page;
  /** The plans, when several are on show and need headings. */
  plans?: BoardFrame["plans"];
  /** The tasks whose subtasks are collapsed, if the page is a tree. */
  folded?: string[];
  onFold(id: string): void;
  editing: Kept | null;
  onEdit(editing: Kept | null): void;
  reordering: Reordering;
}

export function TaskList({ page, plans, folded, onFold, editing, onEdit, reordering }: Props) {
  const { writable, sent } = useSteering();
  const list = useRef<HTMLUListElement>(null);
  const rows = [...page.rows];
  // An update may take a row off this page, but not from under the person who is working on it.
  for (const kept of [editing, reordering.carried]) {
    if (kept && !rows.some(({ id }) => id === kept.row.id)) rows.splice(kept.index, 0, kept.row);
  }
  // A drag, and a row that was not drawn again, outlive the render that they came from.
  const latest = useRef({ rows, reordering });
  latest.current = { rows, reordering };
  const placeOf = (row: Row) => latest.current.rows.findIndex(({ id }) => id === row.id);

  const edit = (row: Row | null) => onEdit(row && { row, index: placeOf(row) });

  const rowOf = (element: Element | null) => {
    const key = element?.closest<HTMLElement>("[data-key]")?.dataset.key;
    return latest.current.rows.find((row) => row.id === key);
  };

  function onPointerDown(press: PointerEvent) {
    const row = rowOf(press.target as Element);
    if (!row || !writable) return;
    const accept = (under: Element, y: number): Drop | undefined => {
      const element = under.closest<HTMLElement>("[data-key]");
      const other = rowOf(element);
      if (!element || !other || !reordering.areSiblings(row, other) || other.id === row.id) return;
      const { top, height } = element.getBoundingClientRect();
      // The middle of a row counts as past it, so that a drop on a neighbour always moves.
      const rising = placeOf(other) < placeOf(row);
      return { element, side: y < top + height * (rising ? 0.7 : 0.3) ? "before" : "after" };
    };
    drag(press, accept, ({ element, side }) => {
      const other = rowOf(element);
      if (other) latest.current.reordering.moveBeside(row, other, side);
    });
  }

  function onKeyDown(event: KeyboardEvent) {
    const row = rowOf(event.target as Element);
    const folds = folded?.includes(row?.id ?? "") ? "ArrowRight" : "ArrowLeft";
    if (folded && row?.subtasks && event.key === folds && !isTyping(event)) onFold(row.id);
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!row || !writable || !step || !event.altKey) return;
    event.preventDefault();
    reordering.step(row, step);
  }

  // A page opens at its top, and the row that was carried there may be at its end.
  const carried = reordering.carried?.row.id;
  useLayoutEffect(
    () => () => {
      const items = [...(list.current?.querySelectorAll<HTMLElement>("[data-key]") ?? [])];
      if (carried) queueMicrotask(() => reveal(items.find((item) => item.dataset.key === carried)));
    },
    [carried],
  );

  const adding = sent.flatMap(({ command }) => (command.type === "add" ? command : []));
  useLayoutEffect(() => reveal(list.current?.querySelector(".nbt-ghost")), [adding.length]);
  // A task that is still being added shows where it will land: at the end of its plan.
  const landsAfter = (plan: string) => rows.findLast((row) => row.plan === plan);
  const ghosts = (after?: Row) =>
    adding
      .filter(({ plan }) => landsAfter(plan) === after)
      .map(({ text }) => (
        <li key={`adding ${text}`} class="nbt-row nbt-ghost">
          <StatusMark state="pending" word="Adding…" />
          <span class="nbt-main nbt-clip">{text}</span>
        </li>
      ));
  // Room for the longest number, so that subjects line up.
  const digits = Math.max(2, ...rows.map(({ id }) => (/^\d{1,6}$/.test(id) ? id.length : 0)));

  return (
    <ul
      ref={list}
      aria-label="Plan"
      class={folded && rows.some((row) => row.subtasks) ? "nbt-tree" : undefined}
      style={{ "--nbt-id": `${digits * 8}px` }}
      onPointerDown={onPointerDown}
      onKeyDown={onKeyDown}
    >
      {ghosts()}
      {rows.flatMap((row, index) => [
        plans && row.plan !== rows[index - 1]?.plan && (
          <li key={`plan before ${row.id}`} class="nbt-group">
            {row.plan}
            {plans.find(({ name }) => name === row.plan)?.mirrored && <span>Claude Code</span>}
          </li>
        ),
        <TaskRow
          key={row.id}
          row={row}
          editing={editing?.row.id === row.id}
          onEdit={edit}
          folded={folded?.includes(row.id)}
          onFold={onFold}
        />,
        ...ghosts(row),
      ])}
    </ul>
  );
}

interface RowProps {
  row: Row;
  editing: boolean;
  onEdit(row: Row | null): void;
  /** Absent on a page that is no tree. */
  folded?: boolean;
  onFold(id: string): void;
}

/** An update changes a row or two. Drawing only those leaves the machine to the running cell. */
function TaskRow(props: RowProps) {
  const { selection, lost } = useConnection();
  const looks = [
    JSON.stringify(props.row),
    props.editing,
    props.folded,
    selection.selected === props.row.id,
    lost,
  ];
  return useMemo(() => <DrawnRow {...props} />, looks);
}

function DrawnRow({ row, editing, onEdit, folded, onFold }: RowProps) {
  const { writable, run } = useSteering();
  const tabIndex = useIsTabStop(row.id) ? 0 : -1;
  const button = (word: string) => ({ label: `${word} ${row.subject}`, title: word, tabIndex });
  const edit = writable && !row.clipped ? () => onEdit(row) : undefined;

  return (
    <Item itemKey={row.id} kind="row" state={stateOf(row)}>
      {writable && (
        <span class="nbt-grip" title="Drag to reorder">
          <Icon name="grip" />
        </span>
      )}
      <StatusMark state={stateOf(row)} />
      <div
        class="nbt-main"
        style={{ "--nbt-depth": folded === undefined ? 0 : Math.min(row.depth ?? 0, DEEPEST) }}
      >
        {row.subtasks && folded !== undefined && (
          <button
            type="button"
            class="nbt-fold"
            aria-label={`Subtasks of ${row.subject}`}
            aria-expanded={!folded}
            tabIndex={-1}
            onClick={() => onFold(row.id)}
          >
            <Icon name={folded ? "right" : "down"} />
          </button>
        )}
        {editing ? (
          <Editor
            label="Subject"
            initial={row.subject}
            draft={draftKey(row.id, "row")}
            onSave={(text) => run({ type: "edit", ...target(row), field: "subject", text })}
            onClose={() => onEdit(null)}
          />
        ) : (
          <div class="nbt-title">
            <span class="nbt-id">{row.id}</span>
            <Handle itemKey={row.id} text={row.subject} onDblClick={edit} />
            {folded === undefined && row.parent && (
              <span class="nbt-description">in {row.parent.subject}</span>
            )}
            {row.description && <span class="nbt-description">{row.description}</span>}
            <PauseOrResume row={row} />
          </div>
        )}
        <div class="nbt-remarks">
          <Remarks row={row} />
        </div>
      </div>
      <div class="nbt-meta">
        <Tags row={row} />
        <TaskProgress row={row} />
        <Spend usage={row.usage} budget={row.budget} counted={row.counted} />
        <Elapsed row={row} />
      </div>
      {writable && !editing && (
        <div class="nbt-actions" data-once>
          {edit && <IconButton icon="edit" {...button("Edit")} onClick={edit} />}
          {[...actionsFor(row).slice(0, 2), DELETE].map(({ verb, word, icon }, slot) => (
            <IconButton
              key={`${slot} ${verb}`}
              icon={icon}
              {...button(word)}
              onClick={() => run(change(row, verb), row.subject)}
            />
          ))}
        </div>
      )}
    </Item>
  );
}
