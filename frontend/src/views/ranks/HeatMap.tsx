/** A column for each rank, or for a few of them, and a row for each time. */
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Card } from "../../components/Card";
import { formatTime } from "../../format";
import { type Cell, cellsOf, fullScale, ranksPerCell } from "./cells";
import type { HeatRow, Rank } from "./types";

const NARROWEST_CELL = 7;
/** Room for a time in a cell, and for a rank's number above it. */
const [TIME_WIDTH, NUMBER_WIDTH] = [56, 40];
/** Less than this share of the full colour is too pale to name a rank for. */
const STANDS_OUT = 0.25;

export const describeRank = ({ rank, host }: Rank) => `Rank ${rank}${host ? ` on ${host}` : ""}`;

interface Props {
  title: string;
  rows: HeatRow[];
  ranks: Rank[];
  stepUs: number;
  /** A place among the ranks. */
  selected: number;
  onSelect: (rank: number) => void;
}

function useWidth() {
  const element = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(800);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setWidth(element.current?.clientWidth || 1));
    observer.observe(element.current as HTMLDivElement);
    return () => observer.disconnect();
  }, []);
  return [element, width] as const;
}

export function HeatMap({ title, rows, ranks, stepUs, selected, onSelect }: Props) {
  const [axis, width] = useWidth();
  const [pointed, setPointed] = useState<[HeatRow, Cell] | null>(null);
  const size = ranksPerCell(ranks.length, width / NARROWEST_CELL);
  const cells = useMemo(() => rows.map((row) => cellsOf(row, size)), [rows, size]);
  const scale = fullScale(cells, stepUs);
  const columns = cells[0] ?? [];
  const cellWidth = width / columns.length;
  const labelEvery = ranksPerCell(columns.length, width / NUMBER_WIDTH);
  const isRelative = rows.some(({ usual_us }) => usual_us > 0);
  const rankOf = ({ shown }: Cell) => ranks[shown] as Rank;
  const isSelected = ({ first, last }: Cell) => first <= selected && selected <= last;

  const body = useMemo(() => {
    function drawn(row: HeatRow, cell: Cell) {
      const strength = Math.abs(cell.excess ?? 0) / scale;
      const color = (cell.excess ?? 0) < 0 ? "--heat-less" : "--heat-more";
      return (
        <span
          key={cell.first}
          class={isSelected(cell) ? "selected" : undefined}
          data-rank={rankOf(cell).rank}
          style={{
            background: `color-mix(in srgb, var(${color}) ${100 * strength}%, var(--heat))`,
          }}
          onPointerEnter={() => setPointed([row, cell])}
          onPointerUp={() => onSelect(rankOf(cell).rank)}
        >
          {cellWidth >= TIME_WIDTH && formatTime(row.us[cell.shown])}
        </span>
      );
    }
    return rows.map((row, place) => {
      const own = cells[place] ?? [];
      const weight = ({ excess }: Cell) =>
        row.is_waiting ? -(excess ?? 0) : Math.abs(excess ?? 0);
      const top = own.reduce((a, b) => (weight(b) > weight(a) ? b : a));
      const excess = top.excess ?? 0;
      return (
        <div key={place} class="heat-row">
          <span class="clipped" title={row.help}>
            {row.label}
          </span>
          <div class={`heat-cells ${cellWidth < 12 ? "narrow" : ""}`} aria-hidden="true">
            {own.map((cell) => drawn(row, cell))}
          </div>
          {weight(top) >= STANDS_OUT * scale && (
            <button type="button" class="link" onClick={() => onSelect(rankOf(top).rank)}>
              Rank {rankOf(top).rank}: {excess > 0 ? "+" : "−"}
              {formatTime(Math.abs(excess))}
            </button>
          )}
        </div>
      );
    });
  }, [cells, scale, cellWidth, selected]);

  function readout([row, cell]: [HeatRow, Cell]): string {
    const usual = row.usual_us ? `, against ${formatTime(row.usual_us)} on the median rank` : "";
    return `${describeRank(rankOf(cell))} · ${row.label}: ${formatTime(row.us[cell.shown])}${usual}`;
  }

  const hints = [
    rows.some(({ is_waiting }) => is_waiting) &&
      "More communication means more waiting for the others.",
    size > 1 && `Of every ${size} ranks, a cell shows the one that differs most.`,
    "Click a cell to select its rank.",
  ];
  const legend = (
    <span class="heat-legend">
      {isRelative ? `−${formatTime(scale)}` : "On time"}
      <i class={isRelative ? "both" : undefined} />+{formatTime(scale)}{" "}
      {isRelative ? "against the median rank" : "late"}
    </span>
  );
  return (
    <Card title={title} note={legend}>
      <div class="heat-map" onPointerLeave={() => setPointed(null)}>
        <div class="heat-row muted">
          <span>Rank</span>
          <div class={`heat-axis ${labelEvery * size > 1 ? "" : "each"}`} ref={axis}>
            {columns.map((cell, place) => (
              <span key={cell.first}>{place % labelEvery === 0 && ranks[cell.first]?.rank}</span>
            ))}
          </div>
          <span>Stands out</span>
        </div>
        {body}
      </div>
      <p class="muted heat-readout clipped">
        {pointed ? readout(pointed) : hints.filter(Boolean).join(" ")}
      </p>
    </Card>
  );
}
