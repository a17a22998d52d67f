/** What several views get from the server. Times are per step unless a name says otherwise. */

export const PHASES = ["input", "forward", "backward", "optimizer", "other"] as const;
export type Phase = (typeof PHASES)[number];

export interface Finding {
  code: string;
  message: string;
  fix: string;
  severity: "info" | "warning";
  op_count: number;
}

export interface OpenedSnapshot {
  run: string;
  name: string;
  /** Changes when a reload brings new data. */
  revision: number;
  op_count: number;
  steps: { name: string; wall_us: number | null }[];
  devices: string[];
  has_graph: boolean;
  has_timeline: boolean;
  findings: Finding[];
}
