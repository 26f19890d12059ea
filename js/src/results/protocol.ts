/** The messages of the Results view. `panel/results_view.py` is the other end. */

import type { Status } from "../protocol";

/** With no versions, the current results; with one, that version's; with two, both. */
export interface ResultsQuery {
  versions: string[];
  /** A column's key. With none, the plan's order, or the largest change first. */
  sort: string | null;
  descending: boolean;
  filters: Record<string, string>;
  search: string;
  offset: number;
}

export interface ResultColumn {
  key: string;
  name: string;
  /** Which of two versions it is from. */
  side?: "A" | "B";
  numeric?: boolean;
}

export interface ResultCells {
  id: string;
  cells: string[];
  /** The places of the cells in which B differs from A. */
  changed?: number[];
}

/** The means of one measure in two versions, and their difference with its interval. */
export interface Measure {
  name: string;
  a: string;
  b: string;
  difference: string;
  interval: string;
  /** Whether the interval leaves out zero. */
  clear?: boolean;
}

export interface ResultsPage {
  columns: ResultColumn[];
  rows: ResultCells[];
  /** How many rows match, and how many there are. */
  total: number;
  size: number;
  /** How many items of maps have failed, among the current results. */
  failed: number;
  pageSize: number;
  /** Oldest first. */
  versions: [version: string, label: string, firstRun: number][];
  measures: Measure[];
  /** The board has changed since, so ask again. */
  stale?: boolean;
}

export interface ResultValue {
  name: string;
  side?: "A" | "B";
  text: string;
  /** The digest of a kept table, array or figure. */
  file?: string;
}

/** A figure, the start of a table with its heading first, or an array as text. */
export interface ResultFile {
  png?: string;
  table?: string[][];
  text?: string;
}

export type ResultsQuestion =
  | ({ type: "results"; plan: string } & ResultsQuery)
  | { type: "values"; task: string; versions: string[] }
  | { type: "file"; digest: string };

export interface Retry {
  type: "retry";
  plan: string;
}

export interface ResultsAnswers {
  results: ResultsPage;
  /** `statuses` has how the task ended in each version that was asked for. */
  values: { values: ResultValue[]; statuses: Status[] };
  file: ResultFile;
}
