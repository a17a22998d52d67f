import type { Cost, OpSummary, Phase } from "../../api/types";

export type Unit =
  "text" | "path" | "phase" | "device" | "outputs" | "time" | "share" | "count" | "large" | "bytes";

/** Declared in tb_opgraph/plugin/columns.py. */
export interface Column {
  key: string;
  label: string;
  unit: Unit;
  help: string;
  sortable: boolean;
}

export interface Choices {
  types: string[];
  columns: Column[];
}

export type OpRow = Pick<OpSummary, "name" | "phase" | "fate" | "fused_with"> &
  Record<string, unknown>;

export interface Group extends Cost {
  name: string;
  share: number | null;
  open: boolean;
}

export interface Page {
  row_count: number;
  offset: number;
  rows: ({ op: OpRow } | { group: Group })[];
  /** The row of the op that `locate` named. */
  located: number | null;
  all: Cost;
  phases: Record<Phase, Cost>;
  hidden: Cost;
  /** For each time column, what a full bar stands for. */
  largest: Record<string, number>;
  largest_group: number;
}
