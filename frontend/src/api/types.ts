/** What several views get from the server. Times are per step unless a name says otherwise. */

export const PHASES = ["input", "forward", "backward", "optimizer", "other"] as const;
export type Phase = (typeof PHASES)[number];

export interface Finding {
  code: string;
  message: string;
  fix: string;
  severity: "info" | "warning";
  op_count: number;
  /** The ranks that it is about. */
  ranks?: number[];
}

export interface OpenedSnapshot {
  /** What follows its label, such as ", steps 3 to 12". */
  label_suffix: string;
  run: string;
  name: string;
  /** Changes when a reload brings new data. */
  revision: number;
  op_count: number;
  steps: { name: string; wall_us: number | null }[];
  devices: string[];
  device_labels: Record<string, string>;
  has_graph: boolean;
  /** Such as "NVIDIA H100 80GB HBM3", where the log names it. */
  device_models: Record<string, string>;
  has_kernels: boolean;
  /** How many of the first steps the times per step leave out. */
  hidden_warm_up: number;
  has_timeline: boolean;
  /** It shows several ranks together. */
  has_ranks: boolean;
  /** The one that it shows alone, and those that can be. */
  rank: number | null;
  rank_choices: number[];
  /** Why it has neither a what-if nor a critical path; null if it has both. */
  why_no_replay: string | null;
  findings: Finding[];
}

export interface Runs {
  runs: string[];
  findings: Finding[];
}

export interface SnapshotInfo {
  name: string;
  /** For people, such as "2 Jan, 07:24". */
  label: string;
  has_graph: boolean;
  has_timing: boolean;
  trivial: boolean;
}

export interface Listing {
  run: string;
  /** Null if the run holds nothing, or only set-up graphs. */
  default: string | null;
  snapshots: SnapshotInfo[];
  findings: Finding[];
}

/** An op as it is named outside the table. */
export interface OpSummary {
  name: string;
  type: string;
  phase: Phase;
  self: number | null;
  fate: string | null;
  /** Why it has no time, if it has none. */
  untimed: string | null;
  /** The types of the other ops whose time `self` includes. */
  fused_with: string | null;
}

export interface Output {
  dtype: string | null;
  shape: (number | null)[] | null;
}

export interface Cost {
  op_count: number;
  self: number | null;
}

export interface Breakdown extends Cost {
  phases: Partial<Record<Phase, Cost>>;
}
