/** Keeps the keyboard's place when an update moves or replaces the focused element. */
export function keepFocus(root: HTMLElement): () => void {
  let held: { element: HTMLElement; key?: string; index: number } | null = null;
  const active = () => (root.getRootNode() as Document | ShadowRoot).activeElement;

  function remember({ target }: FocusEvent) {
    const element = target as HTMLElement;
    const key = element.closest<HTMLElement>("[data-key]")?.dataset.key;
    held = { element, key, index: handles(root).findIndex((h) => h.dataset.handle === key) };
  }

  // Removing an element also blurs it. The observer runs before this timer and tells them apart.
  function forget() {
    setTimeout(() => {
      if (held && held.element !== active()) held = null;
    });
  }

  const observer = new MutationObserver((records) => {
    const was = held;
    if (!was || (active() && active() !== document.body)) return;
    const removed = records.flatMap((record) => [...record.removedNodes]);
    if (was.element.isConnected && !removed.some((node) => node.contains(was.element))) return;
    const rows = handles(root);
    // The request itself and not its button, so that a second Enter approves nothing.
    const nextRequest = was.element.closest(".nbt-need") && firstRequest(root);
    const heir = was.element.isConnected
      ? was.element
      : (nextRequest ??
        rows.find((row) => row.dataset.handle === was.key) ??
        rows[Math.min(was.index, rows.length - 1)] ??
        root);
    heir.focus({ preventScroll: true });
  });

  root.addEventListener("focusin", remember);
  root.addEventListener("focusout", forget);
  observer.observe(root, { childList: true, subtree: true });
  return () => {
    root.removeEventListener("focusin", remember);
    root.removeEventListener("focusout", forget);
    observer.disconnect();
  };
}

/** The first request that can be answered here, or else the first of all. */
export function firstRequest(within: Element): HTMLElement | undefined {
  const requests = [...within.querySelectorAll<HTMLElement>(".nbt-need")];
  return requests.find((request) => request.querySelector(".nbt-buttons")) ?? requests[0];
}

/** The buttons that stand for rows, in the order that the arrow keys visit them. */
export function handles(within: Element): HTMLElement[] {
  return [...within.querySelectorAll<HTMLElement>("[data-handle]")];
}

export function isTyping({ target }: Event): boolean {
  return (target as Element).matches("input:not([type=range]), textarea, select");
}
