/** Memory over the step, stacked by what holds it, with the peak marked. */
import "../../components/chart.css";
import { useMemo, useState } from "preact/hooks";
import { Path } from "../../components/Names";
import { phaseColor } from "../../components/Phase";
import { capitalize, formatBytes, formatTime } from "../../format";
import { selectedOp } from "../../state/app";
import { areaPath, phaseStretches, places, pointNear, roundUpBytes, stacked } from "./curve";
import { HolderLabel, holderColor } from "./holders";
import type { DeviceMemory } from "./types";

const QUARTERS = [1, 0.75, 0.5, 0.25, 0];
const POINTER_PIXELS = 3;
/** A limit far above the peak would squash the curve. */
const LIMIT_IN_SIGHT = 1.6;
const LEAST_LABELLED = 8;

const plain = (text: string) => text.replace(/\.0+ |(\.\d)0 /, "$1 ");

export function Chart({ memory }: { memory: DeviceMemory }) {
  const { curve, holders, peak_bytes, capacity_bytes, in_time } = memory;
  const [hovered, setHovered] = useState<number | null>(null);
  const limit = capacity_bytes && capacity_bytes <= LIMIT_IN_SIGHT * peak_bytes && capacity_bytes;
  const top = roundUpBytes(Math.max(peak_bytes, limit || 0));
  const { xs, totals, areas, phases } = useMemo(() => {
    const xs = places(curve);
    const heights = stacked(
      curve,
      holders.map(({ key }) => key),
    );
    const areas = holders.map(({ key }, at) => (
      <path key={key} d={areaPath(xs, heights[at] ?? [], top)} fill={holderColor(key)} />
    ));
    const phases = phaseStretches(xs, curve.phase);
    return { xs, totals: heights.at(-1) ?? [], areas: areas.reverse(), phases };
  }, [curve, holders, top]);
  const peak = Math.max(0, totals.indexOf(peak_bytes));
  const middle = (point: number) => ((xs[point] ?? 0) + (xs[point + 1] ?? 100)) / 2;
  const y = (bytes: number) => 100 * (1 - bytes / top);
  const side = middle(peak) > 70 ? "left" : "right";

  function onPointerMove(event: PointerEvent) {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    const x = (100 * (event.clientX - box.left)) / box.width;
    setHovered(pointNear(xs, totals, x, (100 * POINTER_PIXELS) / box.width));
  }

  function onKeyDown(event: KeyboardEvent) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    setHovered(Math.max(0, Math.min(xs.length - 1, (hovered ?? peak) + move)));
  }

  return (
    <div class="step-chart memory-chart">
      <div class="scale">
        {QUARTERS.map((part) => (
          <span key={part}>{part ? plain(formatBytes(part * top)) : "0"}</span>
        ))}
      </div>
      <div class="plot">
        <button
          type="button"
          aria-label={`Memory over the step. It peaks at ${formatBytes(peak_bytes)}. The arrow keys move along it, and Enter opens the op.`}
          onPointerMove={onPointerMove}
          onPointerLeave={() => setHovered(null)}
          onKeyDown={onKeyDown}
          onBlur={() => setHovered(null)}
          onClick={() => {
            selectedOp.value = curve.op[hovered ?? peak] ?? selectedOp.value;
          }}
        >
          <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
            <path class="rule" d={QUARTERS.map((part) => `M0 ${100 * part}H100`).join("")} />
            {areas}
            {limit && <path class="limit" d={`M0 ${y(limit)}H100`} />}
            <path class="peak-line" d={`M${middle(peak)} ${y(peak_bytes)}V100`} />
            {hovered !== null && <path class="cursor" d={`M${middle(hovered)} 0V100`} />}
          </svg>
        </button>
        <span class={`peak ${side}`} style={{ left: `${middle(peak)}%`, top: `${y(peak_bytes)}%` }}>
          <span>Peak {formatBytes(peak_bytes)}</span>
        </span>
        {limit && (
          <span class={`limit-label ${side}`} style={{ top: `${y(limit)}%` }}>
            Limit {formatBytes(limit)}
          </span>
        )}
        {hovered !== null && (
          <Readout memory={memory} point={hovered} side={middle(hovered) < 50 ? "right" : "left"} />
        )}
      </div>
      <div class="phases">
        {phases.map(({ phase, from, to }) => (
          <span
            key={from}
            title={capitalize(phase)}
            style={{ left: `${from}%`, width: `${to - from}%`, borderColor: phaseColor(phase) }}
          >
            {to - from >= LEAST_LABELLED && capitalize(phase)}
          </span>
        ))}
      </div>
      <div class="axis">
        {in_time ? (
          QUARTERS.toReversed().map((part) => (
            <span key={part}>{part ? formatTime(part * (curve.at.at(-1) ?? 0)) : "0"}</span>
          ))
        ) : (
          <span class="caption">The ops in their order, each as wide as what it allocates</span>
        )}
      </div>
    </div>
  );
}

function Readout({ memory, point, side }: { memory: DeviceMemory; point: number; side: string }) {
  const { curve, holders, in_time } = memory;
  const size = ({ key }: DeviceMemory["holders"][number]) => curve.size_bytes[key]?.[point] ?? 0;
  const op = curve.op[point];
  return (
    <div class={`readout ${side}`} role="status">
      {op && <Path name={op} />}
      <dl>
        <dt>In use{in_time && ` from ${formatTime(curve.at[point])}`}</dt>
        <dd>{formatBytes(holders.reduce((sum, holder) => sum + size(holder), 0))}</dd>
        {holders
          .filter(size)
          .toReversed()
          .flatMap((holder) => [
            <dt key={`${holder.key} label`}>
              <HolderLabel holder={holder} />
            </dt>,
            <dd key={holder.key}>{formatBytes(size(holder))}</dd>,
          ])}
      </dl>
    </div>
  );
}
