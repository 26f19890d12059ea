/** The board's inbox: what agents wait to hear from a person. */
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { count, moment } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Icon, type IconName } from "../parts/Icon";
import { ChangesOnCard, isUnmerged, MergeButton, useChanges } from "./Changes";
import type { BoardFrame, Changes, Need, NeedKind } from "./protocol";
import { budgetText } from "./Spend";
import { useSteering } from "./steering";
import { isEnter } from "./TextEntry";

interface Wording {
  title: string;
  /** What the task's row says meanwhile. */
  waiting: string;
  icon: IconName;
  /** The buttons that say yes and no, and the box for another answer. */
  yes?: string;
  no?: string;
  box?: string;
}

export const NEEDS: Record<NeedKind, Wording> = {
  question: { title: "Question", waiting: "Needs an answer", icon: "question", box: "Your answer" },
  approval: {
    title: "Approval",
    waiting: "Needs approval",
    icon: "shield",
    yes: "Approve",
    no: "Refuse",
    box: "Yes, or a reason to refuse",
  },
  review: {
    title: "Review",
    waiting: "Needs review",
    icon: "eye",
    yes: "Accept",
    no: "Send back",
    box: "Yes, or what to change",
  },
  budget: {
    title: "Budget",
    waiting: "Stopped by its budget",
    icon: "dollar",
    no: "Refuse",
    box: "New budget in dollars",
  },
  permission: {
    title: "Permission",
    waiting: "Needs permission",
    icon: "job",
    yes: "Allow",
    no: "Deny",
    box: "Yes, or a reason to deny",
  },
  edit: { title: "Edit", waiting: "", icon: "edit", yes: "Apply", no: "Ignore" },
};

const TAB_MARK = "● Needs you · ";

/** The host keeps rewriting the title, and so may another panel when its own requests end. */
function markTab(): () => void {
  const mark = () => {
    if (!document.title.startsWith(TAB_MARK.trim())) document.title = TAB_MARK + document.title;
  };
  mark();
  const observer = new MutationObserver(mark);
  observer.observe(document.head, { childList: true, subtree: true, characterData: true });
  return () => {
    observer.disconnect();
    document.title = document.title.replace(TAB_MARK.trim(), "");
  };
}

/** Longer than a slow double click, and shorter than it takes to read a request. */
const SETTLING = 1000;
const UNSETTLED = { pointerEvents: "none", filter: "opacity(0.5)" };

/** A card that has just come or moved takes no click: it was aimed at what was there before. */
function useSettling(needs: Need[]) {
  const list = useRef<HTMLUListElement>(null);
  const before = useRef<Need[]>([]);
  useLayoutEffect(() => {
    const stayed = before.current.every(({ id }, index) => id === needs[index]?.id);
    for (const card of [...(list.current?.children ?? [])].slice(
      stayed ? before.current.length : 0,
    ))
      card.querySelector(":scope > .nbt-buttons")?.animate([UNSETTLED, UNSETTLED], SETTLING);
    before.current = needs;
  }, [needs]);
  return list;
}

export function NeedsYou({ frame: { needs, totalNeeds } }: { frame: BoardFrame }) {
  const { lost, transport } = useConnection();
  const marked = totalNeeds > 0 && !lost && transport.kind !== "report";
  useEffect(() => (marked ? markTab() : undefined), [marked]);
  const list = useSettling(needs);
  const more = totalNeeds - needs.length;
  return (
    <div aria-live="polite">
      {totalNeeds > 0 && (
        <section class="nbt-needs" aria-label="Needs you" data-once>
          <strong>
            Needs you <span class="nbt-badge">{count(totalNeeds)}</span>
          </strong>
          <ul ref={list}>
            {needs.map((need) => (
              <Request key={need.id} need={need} />
            ))}
          </ul>
          {more > 0 && <p class="nbt-muted">{count(more)} more will follow as you answer these.</p>}
        </section>
      )}
    </div>
  );
}

function Request({ need }: { need: Need }) {
  const connection = useConnection();
  const { canAnswer } = useSteering();
  const [whole, setWhole] = useState(false);
  const { value } = useAnswer(whole ? { type: "need", request: need.id } : null);
  const { text, clipped, longArguments } = value ?? need;
  const { title, icon } = NEEDS[need.kind];
  const { task } = need;
  const changes = useChanges(need.kind === "review" && task ? task.id : null);
  const exact = need.kind === "approval" || need.kind === "permission";
  return (
    <li class="nbt-need" tabIndex={-1} aria-label={`${title} ${need.id}`}>
      <div class="nbt-need-head">
        <span class="nbt-need-kind">
          <Icon name={icon} />
          {title}
        </span>
        {task && (
          <button
            type="button"
            class="nbt-clip nbt-task-link"
            onClick={() => connection.select({ selected: task.id })}
          >
            <span class="nbt-id">#{task.id}</span> {task.subject}
          </button>
        )}
        <span class="nbt-muted nbt-clip">
          {[need.askedBy, moment(need.askedAt)].filter(Boolean).join(" · ")}
        </span>
      </div>
      {exact ? <pre>{text}</pre> : <p dir="auto">{text}</p>}
      {longArguments?.map(([name, lines], index) => (
        <div key={index} class="nbt-argument">
          <code>{name} =</code>
          <pre>{lines}</pre>
        </div>
      ))}
      {clipped && (
        <button type="button" class="nbt-link" onClick={() => setWhole(true)}>
          Show all of it
        </button>
      )}
      {changes && <ChangesOnCard changes={changes} />}
      {need.inTerminal ? (
        <p class="nbt-muted">Answer it in the terminal where the agent runs.</p>
      ) : canAnswer ? (
        <Answers need={need} changes={changes} />
      ) : (
        <p class="nbt-muted">
          {need.options.length > 0 && `Options: ${need.options.join(" · ")}. `}
          Answer in a notebook, or with <code>nbtasks answer {need.id} TEXT</code>
        </p>
      )}
    </li>
  );
}

function Answers({ need, changes }: { need: Need; changes?: Changes }) {
  const { run, sent, writable } = useSteering();
  const box = useRef<HTMLInputElement>(null);
  const { yes, no, box: label } = NEEDS[need.kind];
  const busy = sent.some(({ command }) => "request" in command && command.request === need.id);
  const typed = () => box.current?.value.trim() ?? "";

  function answer(text: string) {
    if (text && !busy) run({ type: "answer", request: need.id, text });
  }

  // The Refuse button always refuses, even if the box holds "yes" or a new budget.
  const refuse = () => answer(typed() ? `No: ${typed()}` : "no");
  // Enter leaves it to the board to tell a yes from a reason, as in a terminal.
  const submit = () => answer(typed());
  const button = (word: string, onClick: () => void, first = false) => (
    <button
      key={word}
      type="button"
      class={first ? "nbt-primary" : undefined}
      aria-disabled={busy}
      onClick={onClick}
    >
      {word}
    </button>
  );
  if (need.kind === "edit" && !need.options.length) {
    return <div class="nbt-buttons">{button("Dismiss", refuse)}</div>;
  }
  const unmerged = changes && isUnmerged(changes);
  const doubled = need.budget ? need.budget * 2 : 0;
  return (
    <div class="nbt-buttons">
      {changes && !writable && (
        <p class="nbt-muted nbt-limits">
          Send back keeps your note, but this page starts no run: go on with{" "}
          <code>nbtasks delegate {need.task?.id}</code>.
          {unmerged && " Accept merges nothing: do that in a notebook or a terminal."}
        </p>
      )}
      {yes && button(yes, () => answer("yes"), !(unmerged && writable))}
      {changes && need.task && <MergeButton task={need.task.id} changes={changes} />}
      {doubled > 0 &&
        button(`Raise to ${budgetText(doubled)}`, () => answer(String(doubled)), true)}
      {need.kind === "question" && need.options.map((one) => button(one, () => answer(one)))}
      {no && button(no, refuse)}
      {need.kind === "approval" && button("Always for this run", () => answer("always"))}
      {label && (
        <span class="nbt-reply">
          {" "}
          <input
            ref={box}
            type="text"
            dir="auto"
            aria-label={label}
            placeholder={busy ? "Answering…" : label}
            onKeyDown={(event) => isEnter(event) && submit()}
          />
          {!yes && button("Send", submit, !doubled && !need.options.length)}
        </span>
      )}
    </div>
  );
}
