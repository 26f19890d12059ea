import { useLayoutEffect, useRef } from "preact/hooks";
import { moment, plural } from "../format";
import { useAnswer, useConnection, useTicks } from "../hooks";
import { Icon } from "../parts/Icon";
import { Facts, Pane, Part } from "../parts/Pane";
import { Phrases } from "../parts/Phrases";
import { StatusMark } from "../parts/StatusMark";
import { ResultValues, VersionStatus } from "../results/ResultValues";
import { actionsFor, change, DELETE, target, withNote } from "./actions";
import { ChangesPart } from "./Changes";
import { TaskConversation } from "./Conversation";
import { PauseOrResume } from "./PauseAll";
import { type Detail, type Field, type Job, type Row, stateOf, type Verdict } from "./protocol";
import { Activity, SpendPart } from "./Spend";
import { Elapsed, jobWord, Obstacle, Tags, TaskProgress } from "./Summary";
import { draftKey, useSteering } from "./steering";
import { Blockers, Editable, Review } from "./TaskFields";
import { AddBox, Editor } from "./TextEntry";

interface Props {
  id: string;
  rows: Row[];
  /** The code versions whose values it shows, if not only the current result. */
  versions?: string[];
  onReplay(session: string): void;
}

export function TaskDetail({ id, rows, versions = [], onReplay }: Props) {
  // The task's row on the page is fresher than the details, but has cut text.
  const listed = rows.find((row) => row.id === id);
  const { transport } = useConnection();
  const { writable, run } = useSteering();
  // A job's log grows without any change to the board.
  const tailing = useRef(false);
  const ticks = useTicks(tailing.current && transport.kind !== "report", 1000);
  const { value: detail, error } = useAnswer({ type: "task", task: id }, ticks);
  const row = listed ?? detail?.row;
  const full = detail?.row ?? listed;
  tailing.current = row?.job === "running";

  if (!row || !full) {
    return (
      <Pane itemKey={id} head={<span class="nbt-id">#{id}</span>}>
        <p class="nbt-muted">{error ?? "Loading…"}</p>
      </Pane>
    );
  }
  const editable = writable && !!detail && row.status !== "deleted";
  const field = (name: Field, value: unknown) =>
    (editable || !!value) && (
      <Editable row={full} field={name} editable={editable} check={detail?.check} />
    );
  const isCurrent = !versions.length;
  const head = !isCurrent ? (
    <>
      <VersionStatus task={id} versions={versions} />
      <span class="nbt-id">#{row.id}</span>
    </>
  ) : (
    <>
      <StatusMark state={stateOf(row)} />
      <span class="nbt-id">#{row.id}</span>
      <Elapsed row={row} />
      <Tags row={{ ...row, owner: undefined, job: undefined, check: undefined, review: false }} />
    </>
  );
  return (
    <Pane itemKey={id} head={head}>
      <Editable row={full} field="subject" editable={editable} />
      <Editable row={full} field="description" editable={editable} />
      {isCurrent && (
        <>
          <Obstacle
            row={{ ...row, blockers: row.blockers?.filter(({ status }) => status === "failed") }}
          />
          <Activity text={row.activity} />
          <TaskProgress row={row} />
          {writable && <Buttons row={row} front={detail?.front} />}
          <PauseOrResume row={row} />
        </>
      )}
      {(full.result || !isCurrent) && <ResultValues task={id} versions={versions} />}
      {full.result && isCurrent && (
        <Part title={row.status === "failed" ? "Error" : "Result"}>
          <pre data-state={row.status === "failed" ? "failed" : undefined}>{full.result}</pre>
        </Part>
      )}
      {!!detail?.sessions.length && (
        <TaskConversation task={id} isRunning={row.status === "in_progress"} />
      )}
      {row.job && row.job !== "running" && <ChangesPart task={id} />}
      {!!detail?.jobs.length && <Jobs jobs={detail.jobs} log={detail.log} />}
      {!!detail?.verdicts.length && <Verdicts verdicts={detail.verdicts} />}
      <SpendPart row={row} sessions={detail?.sessions ?? []} onReplay={onReplay} />
      <Facts
        facts={[
          ["Check", field("check", detail?.check)],
          ["Review", editable ? <Review row={row} /> : row.review && "A person accepts the result"],
          ["Budget", field("budget", row.budget !== undefined)],
          ["Parent", field("parent", row.parent)],
          ["Owner", field("owner", row.owner)],
          ["Plan", row.plan],
          ["Started", isCurrent && row.started && moment(row.started)],
          ["Finished", isCurrent && row.finished && moment(row.finished)],
          ["Attempts", (row.attempts ?? 0) > 1 && row.attempts],
          ...(detail?.extras ?? []),
        ]}
      />
      {detail && <Blockers detail={detail} rows={rows} editable={editable} />}
      {editable && (
        <Part title="Subtasks">
          <AddBox
            icon="add"
            label="Add a subtask"
            draft={draftKey(id, "subtask")}
            onAdd={(text) => run({ type: "add", plan: row.plan, text, parent: id })}
          />
        </Part>
      )}
      {(writable || !!detail?.notes.length) && (
        <Part title="Notes">
          {!!detail?.earlierNotes && (
            <p class="nbt-muted">
              {plural(detail.earlierNotes, "earlier note")}: see nbtasks show.
            </p>
          )}
          <ul class="nbt-notes">
            {detail?.notes.map((note, index) => (
              <li key={index}>{note}</li>
            ))}
          </ul>
          {writable && (
            <AddBox
              icon="note"
              label="Add a note"
              draft={draftKey(id, "note")}
              onAdd={(text) => run({ type: "note", ...target(row), text })}
            />
          )}
        </Part>
      )}
      {detail && <History history={detail.history} />}
    </Pane>
  );
}

function Buttons({ row, front }: { row: Row; front?: string | null }) {
  const { run, drafts, draft } = useSteering();
  const [noted, reason] = [withNote(row), draftKey(row.id, "reason")];
  const offers = [...actionsFor(row), DELETE].map((a) => ({ ...a, command: change(row, a.verb) }));
  const shown = [
    row.status === "pending" &&
      front &&
      front !== row.id && {
        word: "Do next",
        icon: "up" as const,
        command: { type: "move" as const, ...target(row), before: front },
      },
    row.status === "deleted" && {
      word: "Restore",
      icon: "retry" as const,
      command: { type: "undelete" as const, ...target(row) },
    },
    ...(row.status === "deleted" ? [] : offers),
  ];
  return (
    <>
      <div class="nbt-buttons" data-once>
        {shown.map(
          (offer) =>
            offer && (
              <button
                key={offer.word}
                type="button"
                onClick={() => run(offer.command, row.subject)}
              >
                <Icon name={offer.icon} />
                {offer.word}
              </button>
            ),
        )}
        {noted && (
          <button type="button" onClick={() => draft(reason, drafts.get(reason) ?? "")}>
            <Icon name="note" />
            {noted.word} with a note
          </button>
        )}
      </div>
      {noted && drafts.has(reason) && (
        <Editor
          label="Note for the agent"
          hint={`Tell the agent, then Enter to ${noted.word.toLowerCase()}`}
          initial=""
          draft={reason}
          onSave={(text) => run(change(row, noted.verb, text))}
        />
      )}
    </>
  );
}

/** Output that shows its end as it grows, unless the person has scrolled back. */
function Output({ text, label }: { text: string; label: string }) {
  const box = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  function onScroll({ currentTarget }: Event) {
    const { scrollTop, scrollHeight, clientHeight } = currentTarget as HTMLElement;
    following.current = scrollTop + clientHeight > scrollHeight - 4;
  }
  return (
    <pre
      ref={box}
      class="nbt-output"
      role="log"
      aria-live="off"
      aria-label={label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard needs it.
      tabIndex={0}
      onScroll={onScroll}
    >
      {text}
    </pre>
  );
}

function Verdicts({ verdicts }: { verdicts: Verdict[] }) {
  return (
    <Part title="Checks">
      {verdicts.map(({ at, passed, command, output }, index) => (
        <details key={at} open={index === 0} class="nbt-verdict">
          <summary>
            <StatusMark
              state={passed ? "completed" : "failed"}
              word={passed ? "Passed" : passed === null ? "Did not run" : "Failed"}
            />
            <code class="nbt-grow">{command}</code>
            <time class="nbt-muted">{at && moment(at)}</time>
          </summary>
          {output ? (
            <Output text={output} label="Output of the check" />
          ) : (
            <p class="nbt-muted">No output</p>
          )}
        </details>
      ))}
    </Part>
  );
}

function Jobs({ jobs, log }: { jobs: Job[]; log: string }) {
  const about = ({ state, exit_code, session, pid, host }: Job) => [
    exit_code === null ? jobWord(state) : `${jobWord(state)}, exit code ${exit_code}`,
    session,
    pid && `PID ${pid}`,
    host,
  ];
  return (
    <Part title={jobs.length > 1 ? "Jobs" : "Job"}>
      {jobs.map((job, index) => (
        <div key={index}>
          <code>{job.command}</code>
          <p class="nbt-muted">
            <Phrases items={about(job)} />
          </p>
        </div>
      ))}
      {log && <Output text={log} label="Output of the job" />}
    </Part>
  );
}

function History({ history }: { history: Detail["history"] }) {
  return (
    <Part title="History">
      <ol class="nbt-history">
        {history.map(({ at, actor, via, what }, index) => (
          <li key={index}>
            <time>{at && moment(at)}</time>
            <span>
              {what}{" "}
              <span class="nbt-muted">{actor && `by ${actor}${via ? ` (${via})` : ""}`}</span>
            </span>
          </li>
        ))}
      </ol>
    </Part>
  );
}
