import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { count, dayAndClock, zone } from "../format";
import { useConnection } from "../hooks";
import { IconButton } from "./Icon";

export type Shortcuts = [keys: string, does: string][];

const EVERYWHERE: Shortcuts = [
  ["↑ ↓", "move"],
  ["Enter", "open"],
  ["Esc", "close"],
  ["/", "search"],
];

interface Props {
  /** Whether the source is being watched. */
  live: boolean;
  label: string;
  /** The label in full. */
  title?: string;
  shortcuts?: Shortcuts;
  children?: ComponentChildren;
}

export function Footer({ live, label, title = label, shortcuts = [], children }: Props) {
  const { lost, slow, transport, frame } = useConnection();
  const [helping, setHelping] = useState(false);
  let [tone, word] = live ? ["completed", "Live"] : ["pending", "Read-only"];
  if (transport.kind === "report")
    [tone, word] = [
      "pending",
      `${frame.kind === "logs" ? "Written" : "As of"} ${dayAndClock(frame.at)} ${zone(frame.at)}`,
    ];
  else if (lost) [tone, word] = ["failed", "Disconnected"];
  else if (frame.kind === "broken") [tone, word] = ["failed", "Out of date"];
  else if (slow) [tone, word] = ["paused", `No answer from the ${transport.kind} yet`];
  return (
    <>
      {helping && (
        <p class="nbt-keys">
          {[...EVERYWHERE, ...shortcuts].map(([keys, does]) => (
            <span key={keys}>
              <kbd>{keys}</kbd> {does}
            </span>
          ))}
        </p>
      )}
      <div class="nbt-footer">
        <span class="nbt-pulse" data-state={tone}>
          {word}
        </span>
        <span class="nbt-clip" title={title}>
          {label}
        </span>
        {children}
        <IconButton icon="keys" label="Shortcuts" onClick={() => setHelping(!helping)} />
      </div>
    </>
  );
}

interface PagerProps {
  offset: number;
  size: number;
  total: number;
  /** Whether the total is only a lower bound so far. */
  hasMore?: boolean;
  onChange(offset: number): void;
}

export function Pager({ offset, size, total, hasMore, onChange }: PagerProps) {
  // The last page can lose its only row.
  const lastPage = Math.max(0, Math.ceil(total / size) - 1) * size;
  useEffect(() => {
    if (offset > lastPage) onChange(lastPage);
  }, [offset, lastPage]);
  if (total <= size && !offset) return null;
  return (
    <span class="nbt-pager">
      {count(Math.min(offset + 1, total))}–{count(Math.min(offset + size, total))} of {count(total)}
      {hasMore && "+"}
      <IconButton
        icon="left"
        label="Previous page"
        disabled={!offset}
        onClick={() => onChange(Math.max(0, offset - size))}
      />
      <IconButton
        icon="right"
        label="Next page"
        disabled={offset + size >= total}
        onClick={() => onChange(offset + size)}
      />
    </span>
  );
}
