/** What was said, and the calls with their input and output. It is fetched when it is opened. */
import { useEffect, useRef, useState } from "preact/hooks";
import { clock, count, duration } from "../format";
import { useAnswer, useConnection } from "../hooks";
import { Part } from "../parts/Pane";
import { Marked } from "./Marked";
import type { Said, ToolCall } from "./protocol";

const BATCH = 200;
const SHORT_MESSAGE = 600;
const SHORT_ARGUMENT = 200;
const WITHOUT_TEXT =
  "This report holds no messages, inputs or outputs. Export it with --text for those.";

/** Brings the first match within an element into sight, once it is there. */
export function useFirstMatch<T extends HTMLElement>(isReady: boolean) {
  const element = useRef<T>(null);
  useEffect(() => {
    const target = isReady && (element.current?.querySelector("mark") ?? element.current);
    const area = element.current?.closest(".nbt-pane-body");
    if (!target || !area) return;
    // Not by scrollIntoView, which would move the notebook too.
    const below = (outer: Element) =>
      target.getBoundingClientRect().top - outer.getBoundingClientRect().top;
    const box = target.closest("pre");
    box?.scrollBy(0, below(box) - box.clientHeight / 3);
    // A call with no match goes to the top, which leaves its output the most room.
    area.scrollBy(0, below(area) - (target === element.current ? 4 : area.clientHeight / 2));
  }, [isReady]);
  return element;
}

export function Conversation({
  session,
  lane,
  at,
}: {
  session: string;
  lane: string;
  at: number | null;
}) {
  const { selection, transport } = useConnection();
  const { value, error } = useAnswer(
    transport.lacksText ? null : { type: "conversation", session, lane },
  );
  const said = value?.said.filter((message) => at === null || (message.at ?? 0) <= at) ?? [];
  const needle = selection.search.trim().toLowerCase();
  const isHit = ({ text }: Said) => !!needle && text.toLowerCase().includes(needle);
  const linked = selection.call
    ? undefined
    : said.find((one) => (selection.at ? String(one.at) === selection.at : isHit(one)));
  const note = transport.lacksText ? WITHOUT_TEXT : error || value?.warning;
  if (!said.length && !note) return null;
  return (
    <Part title="Conversation">
      {note && <span class="nbt-muted">{note}</span>}
      <ol class="nbt-conversation">
        {said.map((message, index) => (
          <Message
            key={index}
            message={message}
            isHit={isHit(message)}
            isLinked={message === linked}
          />
        ))}
      </ol>
    </Part>
  );
}

const ROLES: Record<string, string> = { user: "User", system: "System prompt" };

export function Message(props: { message: Said; isHit?: boolean; isLinked?: boolean }) {
  const { at, role, agent, text } = props.message;
  const { search } = useConnection().selection;
  const [isOpened, setWhole] = useState(false);
  const isWhole = isOpened || props.isHit || text.length <= SHORT_MESSAGE;
  const item = useFirstMatch<HTMLLIElement>(!!props.isLinked);
  return (
    <li ref={item} data-role={role} data-linked={props.isLinked || undefined}>
      <div class="nbt-muted">
        <b>{ROLES[role] ?? (agent || "Agent")}</b> {at && clock(at)}
      </div>
      <div dir="auto">
        <Marked text={isWhole ? text : `${text.slice(0, SHORT_MESSAGE)}… `} search={search} />
        {!isWhole && (
          <button type="button" class="nbt-link" onClick={() => setWhole(true)}>
            Show all
          </button>
        )}
      </div>
    </li>
  );
}

export function Calls({
  session,
  calls,
  isEvidence,
}: {
  session: string;
  calls: ToolCall[];
  isEvidence?: boolean;
}) {
  const { call } = useConnection().selection;
  const linked = isEvidence ? -1 : calls.findIndex(({ id }) => id === call);
  const [wanted, setLimit] = useState(BATCH);
  const limit = Math.max(wanted, linked + 1);
  return (
    <>
      <ol class="nbt-history nbt-tool-calls">
        {calls.slice(0, limit).map((shown, index) => (
          <Call key={shown.id} session={session} call={shown} isLinked={index === linked} />
        ))}
      </ol>
      {calls.length > limit && (
        <button type="button" class="nbt-link" onClick={() => setLimit(limit + BATCH)}>
          Show {count(Math.min(BATCH, calls.length - limit))} more
        </button>
      )}
    </>
  );
}

interface CallProps {
  session: string;
  call: ToolCall;
  isLinked?: boolean;
  /** The start of its result, to show while it is closed. */
  result?: string;
}

export function Call({ session, call, isLinked = false, result }: CallProps) {
  const connection = useConnection();
  const { at, end, tool, summary, error, unrun, agent, isPending } = call;
  const trouble = !isPending && (unrun ?? (error && "error"));
  // A link or a step to a hit opens the call and brings it into sight. A click only opens it.
  const [clicked, setOpen] = useState<boolean>();
  const isOpen = isLinked || !!clicked;
  const wasLinked = isLinked && !clicked;
  const { lacksText } = connection.transport;
  const text = useAnswer(isOpen && !lacksText ? { type: "call", session, call: call.id } : null);
  const item = useFirstMatch<HTMLLIElement>(wasLinked && !!(text.value || text.error || lacksText));
  const { search } = connection.selection;

  function toggle() {
    setOpen(!isOpen);
    connection.select({ call: isOpen ? "" : call.id });
  }

  return (
    <li ref={item}>
      <time>{at && clock(at)}</time>
      <button type="button" class="nbt-call" aria-expanded={isOpen} onClick={toggle}>
        <b>{tool}</b> {trouble && <em data-state="failed">{trouble} </em>}
        <span class="nbt-muted">
          {[at && end && duration(end - at), agent].filter(Boolean).join(" · ")}
        </span>
        {summary && <code>{summary}</code>}
        {result && !isOpen && <div dir="auto">→ {result}</div>}
      </button>
      {isOpen && (
        <div class="nbt-call-text">
          {!text.value && (
            <span class="nbt-muted">
              {lacksText ? WITHOUT_TEXT : (text.error ?? "Reading the log…")}
            </span>
          )}
          {text.value?.diff && <Block label="Diff" text={text.value.diff} search={search} isDiff />}
          {blocksOf(text.value?.input ?? []).map(([name, value]) => (
            <Block
              key={name}
              label={name}
              text={value}
              search={search}
              isFolded={!!text.value?.diff}
            />
          ))}
          {text.value?.output && !isPending && (
            <Block label="Output" text={text.value.output} search={search} />
          )}
        </div>
      )}
    </li>
  );
}

/** Short arguments share one block, so that the output stays in sight. */
function blocksOf(input: [string, string][]): [string, string][] {
  const isShort = ([, value]: [string, string]) =>
    value.length <= SHORT_ARGUMENT && !value.includes("\n");
  const short = input.filter(isShort).map(([name, value]) => `${name}: ${value}`);
  const long = input.filter((argument) => !isShort(argument));
  return short.length ? [["Input", short.join("\n")], ...long] : long;
}

interface BlockProps {
  label: string;
  text: string;
  search: string;
  isDiff?: boolean;
  /** Closed at first, unless the search matches in it. */
  isFolded?: boolean;
}

function Block({ label, text, search, isDiff, isFolded }: BlockProps) {
  const needle = search.trim().toLowerCase();
  return (
    <details open={!isFolded || (!!needle && text.toLowerCase().includes(needle))}>
      <summary>{label}</summary>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard needs it. */}
      <pre tabIndex={0}>
        {isDiff ? (
          text.split("\n").map((line, index) => (
            <span key={index} data-sign={/^(---|\+\+\+) /.test(line) ? "@" : line[0]}>
              <Marked text={`${line}\n`} search={search} />
            </span>
          ))
        ) : (
          <Marked text={text} search={search} />
        )}
      </pre>
    </details>
  );
}
