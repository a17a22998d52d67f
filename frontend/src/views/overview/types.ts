import type { Breakdown, OpSummary, Phase } from "../../api/types";

export interface Statistics {
  mean_us: number;
  median_us: number;
  min_us: number;
  max_us: number;
  stdev_us: number | null;
}

export interface Ranked {
  name: string;
  cost: Breakdown;
  fused_with?: string | null;
}

export interface Overview {
  wall_time: Statistics | null;
  op_time: Statistics | null;
  op_count: number;
  timed_count: number;
  named_count: number;
  joined_share: number | null;
  parameters: number | null;
  updated_variables: number;
  phases: { phase: Phase; op_count: number; time: Statistics | null }[];
  step_phases: Partial<Record<Phase, number[]>>;
  costliest: { op_count: number; layers: Ranked[]; types: Ranked[]; ops: OpSummary[] };
}
