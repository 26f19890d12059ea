/** Dragging by pointer events, which work by touch and which a notebook does not take for its own. */

export interface Drop {
  element: HTMLElement;
  side: "before" | "after" | "inside";
}

const SLACK = 5;
const EDGE = 28;

/**
 * Follows a press on an item. `accept` says where the element under the pointer would take it.
 * Marks are set as attributes that no component renders, so an update leaves them alone.
 */
export function drag(
  press: PointerEvent,
  accept: (under: Element, y: number) => Drop | undefined,
  onDrop: (drop: Drop) => void,
): void {
  const origin = press.target as Element;
  const item = origin.closest<HTMLElement>(".nbt-item");
  const area = origin.closest(".nbt-rows");
  if (!item || !area || press.button || origin.closest("input, textarea")) return;
  if (press.pointerType === "touch" && !origin.closest(".nbt-grip")) return;

  const listening = new AbortController();
  const options = { signal: listening.signal, capture: true };
  let [x, y] = [press.clientX, press.clientY];
  let drop: Drop | undefined;
  let scroller: number | undefined;

  const aim = () => {
    drop?.element.removeAttribute("data-drop");
    const under = (item.getRootNode() as Document | ShadowRoot).elementFromPoint?.(x, y);
    drop = under && area.contains(under) ? accept(under, y) : undefined;
    drop?.element.setAttribute("data-drop", drop.side);
  };

  const scroll = () => {
    const { top, bottom } = area.getBoundingClientRect();
    const speed = y < top + EDGE ? -12 : y > bottom - EDGE ? 12 : 0;
    area.scrollBy(0, speed);
    if (speed) aim();
  };

  const follow = (event: PointerEvent) => {
    [x, y] = [event.clientX, event.clientY];
    if (!scroller && Math.hypot(x - press.clientX, y - press.clientY) < SLACK) return;
    scroller ??= window.setInterval(scroll, 30);
    item.setAttribute("data-dragged", "");
    aim();
  };

  const finish = (dropped: boolean) => {
    listening.abort();
    if (!scroller) return;
    clearInterval(scroller);
    item.removeAttribute("data-dragged");
    drop?.element.removeAttribute("data-drop");
    swallowClick();
    if (dropped && drop) onDrop(drop);
  };

  window.addEventListener("pointermove", follow, options);
  window.addEventListener("pointerup", () => finish(true), options);
  window.addEventListener("pointercancel", () => finish(false), options);
  window.addEventListener("keydown", (event) => event.key === "Escape" && finish(false), options);
}

/** The release that ends a drag is also a click, which would open the task. Not so any later one. */
function swallowClick(): void {
  const listening = new AbortController();
  const options = { signal: listening.signal, capture: true, once: true };
  // A click by keyboard has no count. One by pointer begins with a press.
  window.addEventListener("click", (event) => event.detail && event.stopPropagation(), options);
  window.addEventListener("pointerdown", () => listening.abort(), options);
}
