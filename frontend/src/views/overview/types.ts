import type { Breakdown, OpSummary, Phase } from "../../api/types";
import type { StepPart } from "../timeline/parts";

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

export interface Part {
  part: StepPart;
  label: string;
  help: string;
  us: number;
  share: number;
}

/** A finding about speed. */
export interface Cause {
  /** Among the snapshot's findings. */
  index: number;
  /** What its message says beyond the verdict. */
  detail: string;
  fix: string;
  op_count: number;
  saving: string;
  share: number;
}

export interface Speed {
  verdict: string;
  remarks: string[];
  causes: Cause[];
  unprofiled_step_us: number | null;
  examples_per_step: number | null;
  examples_per_second: number | null;
}

export interface Overview {
  speed: Speed | null;
  parts: Part[];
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
