import { type ComponentChildren, createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { handles, isTyping } from "../focus";
import { useConnection } from "../hooks";

const TabStop = createContext<string | undefined>(undefined);
export const useIsTabStop = (key: string) => useContext(TabStop) === key;

interface Props {
  /** The rows' keys, one of which gets the tab stop. */
  keys: string[];
  /** Scrolls back to the top when it changes. */
  topic: string;
  children: ComponentChildren;
}

const STEPS: Record<string, number> = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };

/** Scrolls a row into sight. Not by scrollIntoView, which would move the notebook too. */
export function reveal(row: Element | null | undefined): void {
  const area = row?.closest(".nbt-rows");
  if (!row || !area) return;
  const [inner, outer] = [row.getBoundingClientRect(), area.getBoundingClientRect()];
  area.scrollBy(0, Math.min(inner.top - outer.top, Math.max(0, inner.bottom - outer.bottom)));
}

/** The card at the same place in the next column that has any. */
function beside(handle: HTMLElement, step: number): HTMLElement | undefined {
  const columns = [...(handle.closest(".nbt-columns")?.children ?? [])].map(handles);
  const filled = columns.filter((column) => column.length);
  const own = filled.findIndex((column) => column.includes(handle));
  const other = filled[own + step];
  return other?.[filled[own]?.indexOf(handle) ?? 0] ?? other?.at(-1);
}

/** The scrolling area of any view: one tab stop, and arrow keys between its rows. */
export function Rows({ keys, topic, children }: Props) {
  const area = useRef<HTMLDivElement>(null);
  const { selected } = useConnection().selection;
  const [focused, setFocused] = useState<string>();

  useLayoutEffect(() => area.current?.scrollTo({ top: 0 }), [topic]);

  // Opening the details reflows the rows.
  useLayoutEffect(() => reveal(area.current?.querySelector("[aria-current]")), [selected]);

  function onKeyDown(event: KeyboardEvent) {
    if (!area.current || isTyping(event) || event.altKey || event.ctrlKey || event.metaKey) return;
    if (!(event.target as Element).closest("[data-key]")) return;
    const rows = handles(area.current);
    const index = rows.findIndex((row) => row.dataset.handle === focused);
    const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (across && rows[index]?.closest("[data-column]")) {
      event.preventDefault();
      return beside(rows[index], across)?.focus();
    }
    const step = STEPS[event.key];
    const target = step ? index + step : { Home: 0, End: rows.length - 1 }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    rows[target]?.focus();
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: events bubble up from the rows' buttons.
    <div
      class="nbt-rows"
      ref={area}
      onKeyDown={onKeyDown}
      onFocusIn={({ target }) =>
        setFocused((target as Element).closest<HTMLElement>("[data-key]")?.dataset.key ?? focused)
      }
    >
      <TabStop.Provider value={focused && keys.includes(focused) ? focused : keys[0]}>
        {children}
      </TabStop.Provider>
    </div>
  );
}

interface ItemProps {
  itemKey: string;
  kind: "row" | "card" | "lane" | "session";
  state?: string;
  /** What a click does, if not to select the item. */
  onOpen?(): void;
  children: ComponentChildren;
}

/** A row, card or lane. A click anywhere in it, or on its handle by keyboard, opens it. */
export function Item({ itemKey, kind, state, onOpen, children }: ItemProps) {
  const connection = useConnection();
  const selected = connection.selection.selected === itemKey;

  function onClick(event: MouseEvent) {
    const control = (event.target as Element).closest("button, input, textarea");
    if ((control && !control.matches("[data-handle]")) || event.detail > 1) return;
    handles(event.currentTarget as Element)[0]?.focus({ preventScroll: true });
    if (onOpen) onOpen();
    else connection.select({ selected: selected ? "" : itemKey });
  }

  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: the handle is a button, and its click bubbles.
    <li
      class={`nbt-item nbt-${kind}`}
      data-key={itemKey}
      data-status={state}
      aria-current={selected || undefined}
      onClick={onClick}
    >
      {children}
    </li>
  );
}

export function Handle(props: { itemKey: string; text: string; onDblClick?(): void }) {
  return (
    <button
      type="button"
      class="nbt-subject"
      dir="auto"
      data-handle={props.itemKey}
      tabIndex={useIsTabStop(props.itemKey) ? 0 : -1}
      title={props.text}
      onDblClick={props.onDblClick}
    >
      {props.text || "(no subject)"}
    </button>
  );
}
