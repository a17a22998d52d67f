import type { Measure } from "../../api/measures";
import type { Cost, OpSummary, Phase } from "../../api/types";

export interface Choices {
  types: string[];
  columns: Measure[];
}

export type OpRow = Pick<OpSummary, "name" | "phase" | "fate" | "untimed" | "fused_with"> &
  Record<string, unknown>;

/** It has the measures that can be summed. */
export interface Group extends Cost, Record<string, unknown> {
  name: string;
  open: boolean;
}

export interface Whereabouts {
  filtered_out: boolean;
  is_hidden_plumbing: boolean;
  closed_group: string | null;
}

export interface Page {
  row_count: number;
  offset: number;
  rows: ({ op: OpRow } | { group: Group })[];
  /** The row of the op that `locate` named. */
  located: number | null;
  /** What keeps that op out of sight. */
  whereabouts: Whereabouts | null;
  all: Cost;
  phases: Record<Phase, Cost>;
  hidden: Cost;
  /** For each time column, what a full bar stands for. */
  largest: Record<string, number>;
  largest_group: number;
}
