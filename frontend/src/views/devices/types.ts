import type { Breakdown, Cost } from "../../api/types";

export interface Transfer {
  source: string | null;
  destination: string | null;
  label: string | null;
  op: string | null;
  calls: number | null;
  bytes: number | null;
  time: number | null;
}

/** An empty device name stands for "not logged". */
export interface Devices {
  devices: {
    name: string;
    cost: Breakdown | null;
    busy: number | null;
    busy_share: number | null;
  }[];
  layers: { name: string; devices: Record<string, Cost> }[];
  layer_count: number;
  placements: {
    requested: string;
    device: string;
    op_count: number;
    as_requested: boolean | null;
  }[];
  transfers: Transfer[];
  transfer_count: number;
}
