import { pageOf } from "../board/query";
import type { Transport } from "../connection";
import { matches } from "../format";
import type { Detail, Frame, Request, Session } from "../protocol";

export interface Archive {
  tasks?: Detail[];
  sessions?: Session[];
}

/** Answers from the data that a report carries. */
export function reportTransport(frame: Frame, { tasks = [], sessions = [] }: Archive): Transport {
  const rows = tasks.map((detail) => detail.row);

  function lookUp(request: Request): unknown {
    if (request.type === "page" && frame.kind === "board") return pageOf(rows, request, frame);
    if (request.type === "task") return tasks.find(({ row }) => row.id === request.task);
    if (request.type === "session") return sessions.find(({ id }) => id === request.session);
    if (request.type === "sessions" && frame.kind === "logs") {
      const found = sessions.filter(({ id, title, project, taskUnits }) =>
        matches(request.search, id, title, project, ...taskUnits.map((unit) => unit.subject)),
      );
      const { offset } = request;
      return { rows: found.slice(offset, offset + frame.pageSize), total: found.length };
    }
  }

  return {
    kind: "report",
    frame,
    send(request, connection) {
      const value = lookUp(request);
      const error = value ? undefined : "This report does not hold that.";
      connection.receive({ rid: request.rid, value, error });
    },
  };
}
