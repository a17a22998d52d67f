import type { MeasureTable } from "../../api/measures";
import type { StepPart } from "../timeline/parts";

export interface Rank {
  rank: number;
  host: string | null;
  parts: { part: StepPart; us: number }[];
}

export interface HeatRow {
  label: string;
  help: string;
  /** What a rank is held against: the median rank's time, or 0 for a delay. */
  usual_us: number;
  /** A rank with more of it waits for the others, and is not the one to look at. */
  is_waiting?: boolean;
  /** In the order of the ranks. */
  us: (number | null)[];
}

export interface Ranks {
  headline: string;
  step_us: number | null;
  /** The numbers of the rank with the median delay, and of the one with the longest. */
  typical: number;
  latest: number;
  ranks: Rank[];
  part_labels: Record<StepPart, string>;
  by_part: HeatRow[];
  by_step: HeatRow[];
  table: MeasureTable;
  collectives: MeasureTable;
}
