/** The cells of a heat map. Where one stands for several ranks, it shows the one that stands out. */
import type { HeatRow } from "./types";

export interface Cell {
  /** Places among the ranks: its first and its last, and the one that it shows. */
  first: number;
  last: number;
  shown: number;
  /** By how much that rank is above the usual time; null if no rank of the cell has a time. */
  excess: number | null;
}

/** A power of two, so that cells do not cut across the hosts of 4 or 8 ranks. */
export function ranksPerCell(rankCount: number, mostCells: number): number {
  return 2 ** Math.max(0, Math.ceil(Math.log2(rankCount / Math.max(1, mostCells))));
}

export function cellsOf({ us, usual_us }: HeatRow, size: number): Cell[] {
  const cells: Cell[] = [];
  us.forEach((time, place) => {
    if (place % size === 0) cells.push({ first: place, last: place, shown: place, excess: null });
    const cell = cells.at(-1) as Cell;
    cell.last = place;
    if (
      time !== null &&
      (cell.excess === null || Math.abs(time - usual_us) > Math.abs(cell.excess))
    )
      Object.assign(cell, { shown: place, excess: time - usual_us });
  });
  return cells;
}

/** The excess that gets the full colour. A floor keeps noise from looking like a straggler. */
export function fullScale(rows: Cell[][], stepUs: number): number {
  const most = (top: number, { excess }: Cell) => Math.max(top, Math.abs(excess ?? 0));
  return rows.flat().reduce(most, 0.1 * stepUs);
}
