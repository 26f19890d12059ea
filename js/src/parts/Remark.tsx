import type { ComponentChildren } from "preact";
import { Icon, type IconName } from "./Icon";

/** One line of small text under a subject. */
export function Remark(props: { icon: IconName; tone?: string; children: ComponentChildren }) {
  return (
    <div class="nbt-remark" data-state={props.tone}>
      <Icon name={props.icon} />
      <span class="nbt-clip">{props.children}</span>
    </div>
  );
}
