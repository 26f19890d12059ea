import type { ComponentChildren } from "preact";
import { useConnection } from "../hooks";
import { IconButton } from "./Icon";

/** The details of the selected item, beside the rows or, in a narrow panel, below them. */
export function Pane(props: {
  itemKey: string;
  head: ComponentChildren;
  children: ComponentChildren;
}) {
  const connection = useConnection();
  return (
    <section class="nbt-pane" aria-label="Details" data-key={props.itemKey}>
      <div class="nbt-pane-head">
        {props.head}
        <IconButton
          icon="close"
          label="Close details"
          onClick={() => connection.select({ selected: "" })}
        />
      </div>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard needs it. */}
      <div class="nbt-pane-body" tabIndex={0}>
        {props.children}
      </div>
    </section>
  );
}

export function Part({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <div class="nbt-part">
      <div class="nbt-part-title">{title}</div>
      {children}
    </div>
  );
}

/** Labelled values. Those without a value are left out. */
export function Facts({ facts }: { facts: [string, ComponentChildren][] }) {
  return (
    <dl class="nbt-facts">
      {facts.map(
        ([label, value]) =>
          !!value && (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
