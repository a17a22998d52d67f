import { useState } from "preact/hooks";
import { PhaseLabel, phaseColor } from "../../components/Phase";
import { formatBytes, formatLarge, formatShare, formatTime } from "../../format";
import type { Scale } from "./scale";
import type { Point } from "./types";

export interface Axis {
  title: string;
  scale: Scale;
  of: (point: Point) => number;
}

export interface Roof {
  label: string;
  /** From left to right, in the units of the axes. */
  corners: [number, number][];
}

interface Props {
  label: string;
  points: Point[];
  x: Axis;
  y: Axis;
  roofs: Roof[];
  /** The time of the largest mark. */
  longest: number;
  selected: string;
  onPick: (point: Point) => void;
}

const tick = (value: number) =>
  value < 1 ? value.toPrecision(1) : formatLarge(value).replace(/\.0+\b/, "");

/** A mark's area is its time, and its shape and colour are its phase. */
export function Scatter({ label, points, x, y, roofs, longest, selected, onPick }: Props) {
  const [hovered, setHovered] = useState<Point | null>(null);
  const place = ([across, up]: [number, number]) => `${x.scale.at(across)} ${100 - y.scale.at(up)}`;
  const rules = [
    ...x.scale.ticks.map((value) => `M${x.scale.at(value)} 0V100`),
    ...y.scale.ticks.map((value) => `M0 ${100 - y.scale.at(value)}H100`),
  ];
  return (
    <figure class="scatter" aria-label={label}>
      <figcaption>{y.title}</figcaption>
      <div class="y-ticks">
        {y.scale.ticks.map((value) => (
          <span key={value} style={{ bottom: `${y.scale.at(value)}%` }}>
            {tick(value)}
          </span>
        ))}
      </div>
      <div class="plot">
        <svg aria-hidden="true" viewBox="0 0 100 100" preserveAspectRatio="none">
          <path class="frame" d="M0 0V100H100" />
          <path class="rule" d={rules.join("")} />
          {roofs.map((roof) => (
            <path key={roof.label} class="roof" d={`M${roof.corners.map(place).join("L")}`} />
          ))}
        </svg>
        {roofs.map(({ label, corners }) => (
          <span
            key={label}
            class="roof-label"
            style={{ bottom: `${y.scale.at(corners.at(-1)?.[1] ?? 0)}%` }}
          >
            {label}
          </span>
        ))}
        {points.map((point, index) => {
          const size = `${7 + 11 * Math.sqrt(point.time / longest)}px`;
          return (
            <button
              key={`${point.phase} ${point.name}`}
              type="button"
              class="point"
              aria-label={`${point.name}, ${point.phase}, ${formatTime(point.time)}`}
              aria-current={point.name === selected}
              tabIndex={index < 10 ? 0 : -1}
              style={{
                left: `${x.scale.at(x.of(point))}%`,
                bottom: `${y.scale.at(y.of(point))}%`,
                width: size,
                height: size,
              }}
              onPointerEnter={() => setHovered(point)}
              onPointerLeave={() => setHovered(null)}
              onFocus={() => setHovered(point)}
              onBlur={() => setHovered(null)}
              onClick={() => onPick(point)}
            >
              <span
                class={`phase-mark ${point.phase}`}
                style={{ background: phaseColor(point.phase) }}
              />
            </button>
          );
        })}
        {hovered && <Readout point={hovered} isLeft={x.scale.at(x.of(hovered)) > 50} />}
      </div>
      <div class="x-ticks">
        {x.scale.ticks.map((value) => (
          <span key={value} style={{ left: `${x.scale.at(value)}%` }}>
            {tick(value)}
          </span>
        ))}
      </div>
      <span class="x-title">{x.title}</span>
    </figure>
  );
}

function Readout({ point, isLeft }: { point: Point; isLeft: boolean }) {
  const facts = [
    ["Time", formatTime(point.time)],
    ["FLOPs", point.flops ? formatLarge(point.flops) : null],
    ["Bytes moved", formatBytes(Math.round(point.bytes))],
    ["Of roofline", formatShare(point.roofline_share)],
    ["Bound by", point.bound],
  ].filter(([, value]) => value);
  return (
    <dl class={`readout ${isLeft ? "left" : "right"}`}>
      <dt class="name">{point.name}</dt>
      <dt>Phase</dt>
      <dd>
        <PhaseLabel phase={point.phase} />
      </dd>
      {facts.flatMap(([name, value]) => [
        <dt key={name}>{name}</dt>,
        <dd key={`${name} value`}>{value}</dd>,
      ])}
    </dl>
  );
}
