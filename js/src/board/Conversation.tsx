/** What agents said and did in a task, over all its attempts, as it happens. */
import { Fragment } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { moment } from "../format";
import { useAnswer, useConnection, useTicks } from "../hooks";
import { Call, Message } from "../logs/Text";
import { Icon } from "../parts/Icon";
import { Part } from "../parts/Pane";
import type { Entry } from "./protocol";

const BATCH = 100;
/** The last entries, whichever they are. Any other part starts at a fixed one, and so holds still. */
const END = { since: null as number | null, earlier: BATCH };
const NEAR = 8;
const FIRST = "li:not(.nbt-run)";

interface Props {
  task: string;
  /** Whether its logs can grow with no change to the board. */
  isRunning?: boolean;
}

/** It needs only a task's id, so any view can show it. Give it that as its `key` too. */
export function TaskConversation({ task, isRunning = false }: Props) {
  const isReport = useConnection().transport.kind === "report";
  const [part, setPart] = useState(END);
  const ticks = useTicks(isRunning && !isReport, 1000);
  const { value, error } = useAnswer(isReport ? null : { type: "taskLog", task, ...part }, ticks);
  const entries = value?.entries ?? [];
  const isFollowing = part === END;
  const box = useRef<HTMLDivElement>(null);
  // Where the person was, to keep that in place when earlier entries arrive above it.
  const anchor = useRef<{ element: Element; top: number } | null>(null);
  const scrolledTo = useRef(0);
  const hold = (earlier = 0) => setPart({ since: entries[0]?.at ?? null, earlier });

  const opened = useRef<Element | null>(null);

  function keepPlace() {
    const [area, kept] = [box.current, anchor.current];
    if (!area) return;
    if (isFollowing) area.scrollTo(0, area.scrollHeight);
    else if (opened.current) {
      const top = offsetIn(area, opened.current);
      const hidden = top + opened.current.clientHeight - area.clientHeight;
      area.scrollBy(0, Math.max(0, Math.min(top, hidden)));
    } else if (kept && kept.element !== area.querySelector(FIRST)) {
      area.scrollBy(0, offsetIn(area, kept.element) - kept.top);
      anchor.current = null;
    }
    scrolledTo.current = area.scrollTop;
  }

  useLayoutEffect(() => {
    keepPlace();
    // An opened call's text comes later, and a narrower panel wraps every line anew.
    const observer = new ResizeObserver(keepPlace);
    if (box.current?.lastElementChild) observer.observe(box.current.lastElementChild);
    return () => observer.disconnect();
  }, [value, isFollowing]);

  function onScroll({ currentTarget }: Event) {
    const { scrollTop, scrollHeight, clientHeight } = currentTarget as HTMLElement;
    const [was, isAtEnd] = [scrolledTo.current, scrollTop + clientHeight > scrollHeight - NEAR];
    scrolledTo.current = scrollTop;
    if (scrollTop !== was) opened.current = null;
    if (isAtEnd && scrollTop > was) setPart(END);
    else if (isFollowing && !isAtEnd && scrollTop < was) hold();
  }

  function showEarlier() {
    const [area, element] = [box.current, box.current?.querySelector(FIRST)];
    anchor.current = area && element ? { element, top: offsetIn(area, element) } : null;
    hold(BATCH);
  }

  // What a person opens must not be scrolled away by the next reply.
  function onClick({ target }: MouseEvent) {
    const opens = (target as Element).closest("li button:not([aria-expanded=true])");
    opened.current = opens?.closest("li") ?? null;
    if (isFollowing && opens) hold();
  }

  const note = error || value?.warning;
  if (!entries.length && !note) return null;
  const runs = new Set(entries.slice(0, 1).map(({ session }) => session));
  const isNewRun = ({ session }: Entry) => !runs.has(session) && !!runs.add(session);
  return (
    <Part title="Conversation">
      {note && <span class="nbt-muted">{note}</span>}
      <div class="nbt-task-log" hidden={!entries.length}>
        <div
          ref={box}
          role="log"
          aria-live="off"
          aria-label="Conversation"
          // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard needs it.
          tabIndex={0}
          onScroll={onScroll}
          onClickCapture={onClick}
        >
          {value?.hasEarlier && (
            <button type="button" class="nbt-link" onClick={showEarlier}>
              Show earlier
            </button>
          )}
          <ol class="nbt-conversation">
            {entries.map((entry) => (
              <Fragment key={entry.key}>
                {isNewRun(entry) && <li class="nbt-run">Another run, {moment(entry.at)}</li>}
                {entry.message && <Message message={entry.message} />}
                {entry.call && (
                  <Call session={entry.session} call={entry.call} result={entry.result} />
                )}
              </Fragment>
            ))}
          </ol>
        </div>
        {!isFollowing && (
          <button type="button" class="nbt-to-end" onClick={() => setPart(END)}>
            <Icon name="down" />
            Latest
          </button>
        )}
      </div>
    </Part>
  );
}

const offsetIn = (area: Element, element: Element) =>
  element.getBoundingClientRect().top - area.getBoundingClientRect().top;
