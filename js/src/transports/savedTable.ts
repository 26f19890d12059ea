import type { Connection } from "../connection";

type Bundle = Record<string, unknown>;

interface Outputs {
  length: number;
  get(index: number): { data: Bundle };
  set(index: number, output: { output_type: string; data: Bundle; metadata: object }): void;
}

/** How a widget finds its notebook's outputs, in JupyterLab and Notebook 7. */
export interface Manager {
  context?: { model?: { cells?: Iterable<{ outputs?: Outputs }> } };
}

// Longer than the kernel takes to send the table itself, once changes have stopped.
const QUIET = 1500;

/**
 * After a page reload the kernel's updates no longer find the static table under the panel.
 * So a view that sees it fall behind fetches the table, and puts it in the notebook.
 */
export function keepSavedTable(connection: Connection, name: string, manager?: Manager) {
  function stale(): [Outputs, number][] {
    const current = `data-version="${connection.frame.version}"`;
    return [...(manager?.context?.model?.cells ?? [])].flatMap(({ outputs }) =>
      Array.from({ length: outputs?.length ?? 0 }, (_, index) => index).flatMap((index) => {
        const html = String(outputs?.get(index).data["text/html"]);
        const behind = outputs && html.includes(name) && !html.includes(current);
        return behind ? [[outputs, index] as [Outputs, number]] : [];
      }),
    );
  }

  async function refresh() {
    if (connection.lost || connection.frame.kind === "broken" || !stale().length) return;
    // A board that cannot be read leaves the table as it is, and its next frame tries again.
    const table = await connection
      .ask<{ data: Bundle }>({ type: "table", name })
      .catch(() => undefined);
    if (!table) return;
    for (const [outputs, index] of stale()) {
      outputs.set(index, { output_type: "display_data", data: table.data, metadata: {} });
    }
  }

  let timer: number | undefined;
  let busy = false;
  const schedule = () => {
    timer ??= window.setTimeout(async () => {
      timer = undefined;
      if (busy) return schedule();
      busy = true;
      await refresh();
      busy = false;
    }, QUIET);
  };
  const unsubscribe = connection.subscribe(schedule);
  schedule();
  return () => {
    unsubscribe();
    clearTimeout(timer);
  };
}
