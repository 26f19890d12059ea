import { createContext } from "preact";
import { useContext, useMemo, useState } from "preact/hooks";
import { useConnection } from "../hooks";
import type { BoardFrame, Command, Outcome } from "./protocol";

export interface Sent {
  command: Command;
  /** Unanswered for long enough that the person should be told. */
  late: boolean;
}

export interface Notice {
  text: string;
  failed?: boolean;
  /** The task whose merge failed. That is said beside its button, which can be far above. */
  merging?: string;
}

export interface Steering {
  writable: boolean;
  /** Requests can be answered, and work paused and resumed, if nothing else. */
  canAnswer: boolean;
  sent: Sent[];
  notice: Notice | null;
  /** Deletions that can be undone, the latest last. */
  undoable: { undo: Command; subject: string }[];
  /** Text that is being typed, by task and field. It outlasts the box that it is typed in. */
  drafts: Map<string, string>;
  /** Opens a draft with some text, or with null closes it. */
  draft(key: string, text: string | null): void;
  /** Resolves when Python has answered: to nothing, if it refused. */
  run(command: Command, subject?: string): Promise<Outcome | undefined>;
  undo(): void;
  tell(text: string): void;
  dismiss(): void;
}

export const Steer = createContext<Steering>(null as never);
export const useSteering = () => useContext(Steer);

const LATE = 1000;

/** Sends commands and tracks them until they are answered. Only then do they show as done. */
export function useCommands({ writable, canAnswer }: BoardFrame): Steering {
  const connection = useConnection();
  const [sent, setSent] = useState<Sent[]>([]);
  const [notice, setNotice] = useState<Notice | null>(null);
  const [undoable, setUndoable] = useState<Steering["undoable"]>([]);
  const [drafts] = useState(new Map<string, string>());
  const [drafting, setDrafting] = useState({});

  function draft(key: string, text: string | null) {
    if (text === null) drafts.delete(key);
    else drafts.set(key, text);
    setDrafting({});
  }

  async function run(command: Command, subject = "") {
    // A second click on the same button would only be refused as stale.
    const twice = sent.some((other) => JSON.stringify(other.command) === JSON.stringify(command));
    if (twice) return;
    setNotice(null);
    setSent((all) => [...all, { command, late: false }]);
    const markLate = (one: Sent) => (one.command === command ? { command, late: true } : one);
    const timer = setTimeout(() => setSent((all) => all.map(markLate)), LATE);
    try {
      const outcome = await connection.ask<Outcome>(command, true);
      if (command.type === "delete") {
        const undo: Command = { type: "undelete", plan: command.plan, task: command.task };
        setUndoable((all) => [...all, { undo, subject }]);
      } else if (command.type === "undelete") {
        setUndoable((all) => all.filter(({ undo }) => !concerns(undo, command.task)));
      }
      return outcome;
    } catch (error) {
      const merging = command.type === "merge" ? command.task : undefined;
      setNotice({ text: (error as Error).message, failed: true, merging });
    } finally {
      clearTimeout(timer);
      setSent((all) => all.filter((one) => one.command !== command));
    }
  }

  function undo() {
    const last = undoable.at(-1);
    if (last) run(last.undo);
  }

  const dismiss = () => (notice ? setNotice(null) : setUndoable([]));
  const tell = (text: string) => setNotice({ text });
  // Every row reads this, and would be drawn again for a new object.
  return useMemo(
    () => ({
      writable,
      canAnswer,
      sent,
      notice,
      undoable,
      drafts,
      draft,
      run,
      undo,
      tell,
      dismiss,
    }),
    [writable, canAnswer, sent, notice, undoable, drafting],
  );
}

export const draftKey = (id: string, field: string) => `${field} ${id}`;

export const concerns = (command: Command, id: string) => "task" in command && command.task === id;
