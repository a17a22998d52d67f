import type { Measure, MeasureTable } from "../../api/measures";
import type { Breakdown, Cost } from "../../api/types";

type Figures = Record<string, unknown>;

/** An empty device name stands for "not logged". */
export interface Devices {
  /** The rows of `devices` and of `transfers` have a value under each key. */
  device_columns: Measure[];
  transfer_columns: Measure[];
  devices: (Figures & { name: string; cost: Breakdown | null })[];
  layers: { name: string; devices: Record<string, Cost> }[];
  layer_count: number;
  placements: {
    requested: string;
    device: string;
    op_count: number;
    as_requested: boolean | null;
  }[];
  transfers: (Figures & { label: string | null; op: string | null })[];
  transfer_count: number;
  collectives: MeasureTable;
}
