/** What a task's delegated runs changed: on its review card, and in its details. */
import { useState } from "preact/hooks";
import { count, plural } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Icon } from "../parts/Icon";
import { Part } from "../parts/Pane";
import { StatusMark } from "../parts/StatusMark";
import type { Changes, FileChange } from "./protocol";
import { Spend } from "./Spend";
import { useSteering } from "./steering";

/** Up to this many changed lines, every file starts open. */
const SHORT = 12;

/** Nothing for a null task, or in a report, which holds no diffs. */
export function useChanges(task: string | null): Changes | undefined {
  const { transport } = useConnection();
  const isWanted = task !== null && transport.kind !== "report";
  const { value, current } = useAnswer(isWanted ? { type: "changes", task } : null);
  return isWanted && current ? value : undefined;
}

export function ChangesOnCard({ changes }: { changes: Changes }) {
  const { verdict, usage } = changes;
  return (
    <div class="nbt-changes">
      <div class="nbt-changes-head">
        <Overview changes={changes} />
        <Spend usage={usage ?? undefined} />
      </div>
      <Files changes={changes} />
      {verdict && (
        <details class="nbt-verdict" open={!!verdict.output}>
          <summary>
            <StatusMark
              state={verdict.passed ? "completed" : "failed"}
              word={`Check ${verdict.passed ? "passed" : verdict.passed === null ? "did not run" : "failed"}`}
            />
            <code class="nbt-grow">{verdict.command}</code>
          </summary>
          <pre class="nbt-check-output">{lastLines(verdict.output) || "No output"}</pre>
        </details>
      )}
    </div>
  );
}

/** The task's details have the rest. */
function lastLines(text: string): string {
  const lines = text.split("\n");
  return lines.length > 4 ? `… ${lines.slice(-4).join("\n")}` : text;
}

export function ChangesPart({ task }: { task: string }) {
  const changes = useChanges(task);
  if (!changes) return null;
  return (
    <Part title="Changes by Claude Code">
      <div class="nbt-changes">
        <Overview changes={changes} />
        <Files changes={changes} />
        <div class="nbt-buttons">
          <MergeButton task={task} changes={changes} />
        </div>
      </div>
    </Part>
  );
}

export const isUnmerged = ({ worktree, total, merged }: Changes) =>
  !!worktree && total > 0 && !merged;

export function MergeButton({ task, changes }: { task: string; changes: Changes }) {
  const { writable, run, sent, notice } = useSteering();
  if (!writable || !(changes.merged || isUnmerged(changes))) return null;
  // Once merged it keeps its place, or a second click would land on Send back.
  const busy =
    !!changes.merged ||
    sent.some(({ command }) => command.type === "merge" && command.task === task);
  return (
    <>
      <button
        type="button"
        class={changes.merged ? undefined : "nbt-primary"}
        title="Bring these changes into your working folder. Nothing is committed."
        aria-disabled={busy}
        onClick={() => busy || run({ type: "merge", task })}
      >
        {changes.merged ? "Merged" : "Merge"}
      </button>
      {notice?.merging === task && (
        <p class="nbt-refusal" role="alert">
          {notice.text}
        </p>
      )}
    </>
  );
}

function Overview({ changes: { total, problem, worktree, merged } }: { changes: Changes }) {
  if (problem) return <p data-state="failed">{problem}</p>;
  if (merged) return <p data-state="completed">{merged}</p>;
  if (!total) return <p data-state="paused">No file was changed.</p>;
  return (
    <p>
      {plural(total, "file")} changed in{" "}
      {worktree ? <code>{worktree}</code> : "your working folder"}
      {worktree && ", not merged yet"}
    </p>
  );
}

function Files({ changes: { files, total } }: { changes: Changes }) {
  const lines = files.reduce((sum, file) => sum + Math.max(1, file.added + file.removed), 0);
  if (!total) return null;
  return (
    <div class="nbt-files">
      {files.map((file) => (
        <File key={file.path} file={file} startsOpen={lines <= SHORT} />
      ))}
      {total > files.length && (
        <p class="nbt-muted">{plural(total - files.length, "more file")}: see nbtasks diff.</p>
      )}
    </div>
  );
}

function File({ file, startsOpen }: { file: FileChange; startsOpen: boolean }) {
  const [open, setOpen] = useState(startsOpen);
  const lines = file.diff.replace(/\n$/, "").split("\n");
  const firstHunk = lines.findIndex((line) => line.startsWith("@@ "));
  const head = firstHunk < 0 ? lines : lines.slice(0, firstHunk);
  const kind = head.join("\n").match(/^(new(?= file)|deleted|rename from .*)/m)?.[1];
  // The summary has the path, so git's own heading adds little.
  const said = head.filter((l) => !/^(diff --git|index|---|\+\+\+|\w+ file mode 100644)/.test(l));
  return (
    <details open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name={open ? "down" : "right"} />
        <code>{file.path}</code>
        <span class="nbt-muted nbt-grow">{kind?.replace("rename", "renamed")}</span>
        {file.added > 0 && <span data-state="completed">+{count(file.added)}</span>}
        {file.removed > 0 && <span data-state="failed">−{count(file.removed)}</span>}
      </summary>
      {open && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard needs it.
        <pre tabIndex={0}>
          {[...said, ...lines.slice(head.length)].map((line, index) => (
            <span key={index} data-sign={line[0]}>
              {line}
              {"\n"}
            </span>
          ))}
        </pre>
      )}
    </details>
  );
}
