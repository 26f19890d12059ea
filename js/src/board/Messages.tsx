import { useConnection } from "../hooks";
import { Banner, Disconnected } from "../parts/Banner";
import { IconButton } from "../parts/Icon";
import { Sentence } from "../parts/Sentence";
import { change } from "./actions";
import type { BoardFrame } from "./protocol";
import { useSteering } from "./steering";
import { terminalCommand } from "./terminal";

/** Notices about the board that belong to no visible row. */
export function Warnings({ frame }: { frame: BoardFrame }) {
  const { writable, run } = useSteering();
  return (
    <div class="nbt-warnings" data-once>
      {frame.warnings.map((text) => (
        <Banner key={text} tone="paused">
          <Sentence text={text} />
        </Banner>
      ))}
      {frame.deletedJobs.map((row) => (
        <Banner key={row.id} tone="paused">
          “{row.subject}” is deleted, but its job is still running.{" "}
          {writable && (
            <button type="button" class="nbt-link" onClick={() => run(change(row, "stop"))}>
              Stop job
            </button>
          )}
        </Banner>
      ))}
    </div>
  );
}

/** What became of the person's commands: still waiting, refused, or open to undo. */
export function Messages({ location }: { location: string | null }) {
  const { lost, transport } = useConnection();
  const { sent, notice, undoable, undo, dismiss } = useSteering();
  const late = sent.filter((one) => one.late || lost);
  const lines = location ? late.map(({ command }) => terminalCommand(command, location)) : [];
  const byTerminal = lines.length > 0 && (
    <>
      {" "}
      To do it now, run this in a terminal:
      <pre>{lines.join("\n")}</pre>
    </>
  );
  const deleted = undoable.at(-1);
  const close = <IconButton icon="close" label="Dismiss" onClick={dismiss} />;

  return (
    <div class="nbt-outcomes">
      <Disconnected>
        {late.length > 0 &&
          (transport.kind === "server"
            ? " Your change may still arrive."
            : " Your change has not been made.")}
        {byTerminal}
      </Disconnected>
      {late.length > 0 && !lost && (
        <Banner tone="paused">
          {transport.kind === "server" ? (
            <>
              <strong>Waiting for the server.</strong> Your change may have arrived.
            </>
          ) : (
            <>
              <strong>Waiting for the kernel.</strong> Your change has not been made yet: it is
              behind any running cells.{byTerminal || " Interrupt them to make it now."}
            </>
          )}
        </Banner>
      )}
      <div role="status" data-once>
        {notice && !notice.merging ? (
          <div class="nbt-notice" data-state={notice.failed ? "failed" : undefined}>
            <span>{notice.text}</span>
            {close}
          </div>
        ) : (
          deleted && (
            <div class="nbt-notice">
              <span class="nbt-clip">Deleted “{deleted.subject}”</span>
              <button type="button" class="nbt-link" onClick={undo}>
                Undo
              </button>
              {close}
            </div>
          )
        )}
      </div>
    </div>
  );
}
