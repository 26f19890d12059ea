/** The pieces that say how a task is doing, shared by rows, cards and the details. */
import { count, duration } from "../format";
import { useConnection, useNow } from "../hooks";
import { Icon } from "../parts/Icon";
import { Remark } from "../parts/Remark";
import { UNDER_WAY } from "./actions";
import { NEEDS } from "./NeedsYou";
import { type Row, stateOf } from "./protocol";
import { Activity } from "./Spend";
import { concerns, draftKey, useSteering } from "./steering";

const JOB_WORDS: Record<string, string> = {
  remote: "on another machine",
  unknown: "not checked",
};
export const jobWord = (state: string) => JOB_WORDS[state] ?? state;

const CHECKS = {
  set: { word: "Check", tone: undefined },
  passed: { word: "Check passed", tone: "completed" },
  failed: { word: "Check failed", tone: "failed" },
};
const WAITS = {
  ...NEEDS,
  parent: { waiting: "Waits for its parent" },
  prompt: { waiting: "Waits for a prompt" },
};
const DRAFTED = ["subject", "description", "owner", "check", "budget", "parent", "note", "reason"];

export function Elapsed({ row }: { row: Row }) {
  const { frame } = useConnection();
  const running = stateOf(row) === "in_progress" && !(frame.kind === "board" && frame.isAllPaused);
  const now = useNow(running);
  const end = running ? now : row.finished;
  const worked = row.started && end ? duration(end - row.started - (row.idle ?? 0)) : "";
  return <span class="nbt-time">{worked}</span>;
}

export function TaskProgress({ row }: { row: Row }) {
  const progress = row.subtasks ?? row.progress;
  if (!progress || row.status === "completed") return null;
  const [done, total] = progress;
  return (
    <span
      class="nbt-task-progress"
      data-state={row.subtasks ? "completed" : stateOf(row)}
      title={row.subtasks && "Subtasks done"}
    >
      {!!total && <progress aria-label={`Progress of ${row.subject}`} value={done} max={total} />}
      {total ? `${count(done)}/${count(total)}` : count(done)}
    </span>
  );
}

export function Tags({ row }: { row: Row }) {
  const { sent, drafts } = useSteering();
  const { selection, frame } = useConnection();
  const { selected } = selection;
  const isHeld = frame.kind === "board" && frame.isAllPaused && stateOf(row) === "in_progress";
  const waiting = sent.findLast(({ command }) => concerns(command, row.id));
  const unsaved =
    selected !== row.id && DRAFTED.some((field) => drafts.get(draftKey(row.id, field)));
  const open = row.status !== "completed";
  const isJobImplied =
    row.job === "finished" && !row.exitCode && (!open || row.waiting === "review");
  return (
    <>
      {unsaved && (
        <span class="nbt-tag" data-state="paused">
          Unsaved text
        </span>
      )}
      {row.waiting && (
        <span class="nbt-tag nbt-loud" data-state="paused">
          {WAITS[row.waiting].waiting}
        </span>
      )}
      {isHeld && (
        <span class="nbt-tag nbt-loud" data-state="paused">
          All paused
        </span>
      )}
      {row.check && (open || row.check === "passed") && (
        <span class="nbt-tag" data-state={CHECKS[row.check].tone}>
          <Icon name="shield" />
          {CHECKS[row.check].word}
        </span>
      )}
      {row.review && open && row.waiting !== "review" && (
        <span class="nbt-tag" title="You accept its result">
          <Icon name="eye" />
          Review
        </span>
      )}
      {waiting && (
        <span class="nbt-tag" data-state="paused">
          {UNDER_WAY[waiting.command.type]}
        </span>
      )}
      {row.delivery && (
        <span class="nbt-tag" data-state={row.delivery === "queued" ? "paused" : undefined}>
          {row.delivery === "queued" ? "Queued for the agent" : "Delivered"}
        </span>
      )}
      {row.unmerged && (
        <span class="nbt-tag nbt-loud" data-state="paused" title="Its changes are in a worktree">
          Not merged
        </span>
      )}
      {row.job && !isJobImplied && (
        <span class="nbt-tag" data-state={row.job === "lost" ? "failed" : undefined}>
          <Icon name="job" />
          Job {row.exitCode ? `exited with ${row.exitCode}` : jobWord(row.job)}
        </span>
      )}
      {row.owner && <span class="nbt-owner">{row.owner}</span>}
    </>
  );
}

/** What holds the task up, and what to do about it. */
export function Obstacle({ row }: { row: Row }) {
  if (row.job === "running" && row.status !== "in_progress") {
    return (
      <Remark icon="job" tone="paused">
        Its job is still running. Stop job ends it.
      </Remark>
    );
  }
  const ended = row.job === "finished" || row.job === "lost";
  if (ended && (row.status === "pending" || row.interrupted)) {
    return (
      <Remark icon="job" tone="paused">
        Its job does not restart by itself. Run its launch cell or command again.
      </Remark>
    );
  }
  if (row.budgetRefused && ["pending", "interrupted"].includes(stateOf(row))) {
    return (
      <Remark icon="dollar" tone="paused">
        Its budget is spent, and got no raise. Give it a larger one to go on.
      </Remark>
    );
  }
  if (stateOf(row) === "interrupted") {
    return (
      <Remark icon="flag" tone="interrupted">
        Run its cell or agent again, or retry it.
        {row.whyInterrupted && ` It stopped: ${row.whyInterrupted}`}
      </Remark>
    );
  }
  const failed = row.blockers?.find((blocker) => blocker.status === "failed");
  if (failed) {
    return (
      <Remark icon="lock" tone="paused">
        Stuck: “{failed.subject}” failed. Retry or delete it.
      </Remark>
    );
  }
  const subjects = row.blockers?.map((blocker) => blocker.subject).join(", ");
  return subjects ? <Remark icon="lock">Waits for {subjects}</Remark> : null;
}

export function Remarks({ row }: { row: Row }) {
  return (
    <>
      <Obstacle row={row} />
      <Activity text={row.activity} />
      {row.note && <Remark icon="note">{row.note}</Remark>}
      {row.result && (
        <Remark icon="result" tone={row.status === "failed" ? "failed" : undefined}>
          {row.result}
        </Remark>
      )}
    </>
  );
}
