/** A column of a table, as tb_opgraph/tables/measures.py declares it. */
import {
  formatBandwidth,
  formatBytes,
  formatCount,
  formatLarge,
  formatRatio,
  formatShare,
  formatTime,
  UNKNOWN,
} from "../format";

const FORMATS = {
  time: formatTime,
  share: formatShare,
  ratio: formatRatio,
  count: formatCount,
  large: formatLarge,
  bytes: formatBytes,
  bandwidth: formatBandwidth,
};

export type Unit = keyof typeof FORMATS | "text" | "path" | "phase" | "device" | "outputs";

export interface Measure {
  key: string;
  label: string;
  unit: Unit;
  help: string;
  sortable: boolean;
}

/** Each row has a value under each column's key. */
export interface MeasureTable {
  columns: Measure[];
  rows: Record<string, unknown>[];
}

export const isNumeric = (unit: Unit): unit is keyof typeof FORMATS => unit in FORMATS;

export function formatValue(unit: Unit, value: unknown): string {
  return isNumeric(unit) ? FORMATS[unit](value as number | null) : String(value ?? UNKNOWN);
}
