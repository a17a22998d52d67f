/** Paints the events in view. Its cost grows with the pixels, not with the number of events. */
import { PHASES, type Phase } from "../../api/types";
import { formatTime } from "../../format";
import { themeColor } from "../../state/theme";
import {
  endOf,
  firstReaching,
  ROW_HEIGHT,
  type Row,
  type Spot,
  type Stack,
  type StepEvents,
  startOf,
  type WaitCause,
} from "./events";
import { STEP_PARTS } from "./parts";

export const AXIS_HEIGHT = 24;
const BAR_HEIGHT = ROW_HEIGHT - 2;
const TICK_SPACING = 110;
const MARK_WIDTH = 10;
/** The shapes of the phases' legend, so that colour is not the only signal. */
const MARKS: Record<Phase, Path2D> = {
  input: new Path2D("M0-3h6v6h-6z"),
  forward: new Path2D("M0-3.5l6 3.5l-6 3.5z"),
  backward: new Path2D("M6-3.5v7l-6-3.5z"),
  optimizer: new Path2D("M3-4l3.5 4l-3.5 4l-3.5-4z"),
  other: new Path2D("M0 0a3 3 0 0 0 6 0a3 3 0 0 0-6 0"),
};
const UNITS: [number, string][] = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];

/** The part of the timeline that is in view. */
export interface Viewport {
  startNs: number;
  nsPerPixel: number;
  top: number;
  width: number;
  height: number;
}

export interface Picture {
  events: StepEvents;
  stack: Stack;
  /** The selected op's events; -1 for none. */
  selected: number;
  /** Per op, whether it matches the search; null without a search. */
  matches: boolean[] | null;
  pointed: Spot | null;
  palette: Palette;
}

export type Palette = ReturnType<typeof readPalette>;

function inkOn(hex: string): string {
  const [r = 0, g = 0, b = 0] = [1, 3, 5].map(
    (at) => (Number.parseInt(hex.slice(at, at + 2), 16) / 255) ** 2.2,
  );
  return 0.2126 * r + 0.7152 * g + 0.0722 * b > 0.18 ? "#000" : "#fff";
}

export function readPalette() {
  // A canvas gives any colour back as #rrggbb.
  const probe = document.createElement("canvas").getContext("2d") as CanvasRenderingContext2D;
  function paints<Key extends string>(kind: string, keys: readonly Key[]) {
    const entries = keys.map((key) => {
      probe.fillStyle = themeColor(`--${kind}-${key}`);
      return [key, { fill: probe.fillStyle, ink: inkOn(probe.fillStyle) }];
    });
    return Object.fromEntries(entries) as Record<Key, { fill: string; ink: string }>;
  }
  return {
    phases: paints("phase", PHASES),
    parts: paints("part", STEP_PARTS),
    background: themeColor("--background"),
    surface: themeColor("--surface"),
    border: themeColor("--border"),
    text: themeColor("--text"),
    muted: themeColor("--text-muted"),
    font: `11px ${themeColor("--font")}`,
  };
}

/** A time with as many digits as it takes to tell two that are `precisionNs` apart. */
export function formatInstant(ns: number, precisionNs: number, scaleNs = ns): string {
  const [size, unit] = UNITS.find(([size]) => scaleNs >= size) ?? [1e3, "µs"];
  const digits = Math.max(0, Math.ceil(Math.log10(size / precisionNs) - 1e-9));
  return `${(ns / size).toFixed(digits)} ${unit}`;
}

function ticks({ startNs, nsPerPixel, width }: Viewport): { x: number; label: string }[] {
  const rough = Math.max(1, TICK_SPACING * nsPerPixel);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const endNs = startNs + width * nsPerPixel;
  const found = [];
  for (let ns = Math.max(0, Math.ceil(startNs / step)) * step; ns <= endNs; ns += step) {
    found.push({
      x: Math.round((ns - startNs) / nsPerPixel),
      label: formatInstant(ns, step, endNs),
    });
  }
  return found;
}

export function draw(context: CanvasRenderingContext2D, view: Viewport, picture: Picture): void {
  const { palette, stack, pointed } = picture;
  const { width, height } = view;
  const marks = ticks(view);
  const screenY = (y: number) => y - view.top + AXIS_HEIGHT;
  const inView = (y: number, size: number) => screenY(y) + size > 0 && screenY(y) < height;
  context.font = palette.font;
  context.textBaseline = "middle";
  context.fillStyle = palette.background;
  context.fillRect(0, 0, width, height);

  context.fillStyle = palette.border;
  for (const { x } of marks) context.fillRect(x, 0, 1, screenY(stack.height));
  for (const band of stack.bands.filter(({ y, height }) => inView(y, height))) {
    context.fillStyle = palette.surface;
    if (!band.lane) context.fillRect(0, screenY(band.y), width, band.height);
    context.fillStyle = palette.border;
    context.fillRect(0, screenY(band.y + band.height) - 1, width, 1);
  }
  for (const { row, y, causes } of stack.tracks) {
    if (!inView(y, ROW_HEIGHT)) continue;
    if (causes) {
      drawWaits(context, view, palette, row, causes, screenY(y));
      continue;
    }
    drawRow(context, view, picture, row, screenY(y));
    if (picture.selected >= 0) outlineSelected(context, view, picture, row, screenY(y));
  }
  if (pointed) {
    context.strokeStyle = palette.text;
    context.lineWidth = 1;
    outline(context, view, pointed.track.row, pointed.index, screenY(pointed.track.y));
  }

  context.fillStyle = palette.background;
  context.fillRect(0, 0, width, AXIS_HEIGHT);
  context.fillStyle = palette.border;
  context.fillRect(0, AXIS_HEIGHT - 1, width, 1);
  for (const { x } of marks) context.fillRect(x, 6, 1, AXIS_HEIGHT - 6);
  context.fillStyle = palette.muted;
  for (const { x, label } of marks) {
    if (x + 4 + context.measureText(label).width <= width)
      context.fillText(label, x + 4, AXIS_HEIGHT / 2);
  }
}

/** The pixels of an event, cut to just beyond the canvas: far outside it, drawing goes wrong. */
function extent(view: Viewport, row: Row, index: number): [number, number] {
  const left = Math.max(-4, (startOf(row, index) - view.startNs) / view.nsPerPixel);
  const right = Math.min(view.width + 4, (endOf(row, index) - view.startNs) / view.nsPerPixel);
  return [left, right];
}

/** A wait that is narrower than a pixel is pale, or a busy step would look like one long wait. */
function drawWaits(
  context: CanvasRenderingContext2D,
  view: Viewport,
  palette: Palette,
  row: Row,
  causes: WaitCause[],
  y: number,
): void {
  for (let index = firstReaching(row, view.startNs); index < row.op.length; index++) {
    const [left, right] = extent(view, row, index);
    if (left > view.width) break;
    const cause = causes[row.op[index] as number] as WaitCause;
    const { fill, ink } = palette.parts[cause.part];
    context.fillStyle = fill;
    context.fillRect(left, y + 1, right - left, BAR_HEIGHT);
    const [from, to] = [Math.max(0, left) + 4, Math.min(view.width, right) - 4];
    if (to - from < 2 * MARK_WIDTH) continue;
    const time = formatTime((row.duration_ns[index] as number) / 1000);
    const text = [`${cause.label} · ${time}`, cause.label, cause.part_label].find(
      (each) => context.measureText(each).width <= to - from,
    );
    context.fillStyle = ink;
    if (text) context.fillText(text, from, y + ROW_HEIGHT / 2 + 0.5);
  }
}

function drawRow(
  context: CanvasRenderingContext2D,
  view: Viewport,
  picture: Picture,
  row: Row,
  y: number,
): void {
  const { events, matches, palette } = picture;
  let index = firstReaching(row, view.startNs);
  while (index < row.op.length) {
    const [left, right] = extent(view, row, index);
    if (left > view.width) break;
    const op = row.op[index] as number;
    const phase = events.ops.phase[op] as Phase;
    const { fill, ink } = palette.phases[phase];
    const isLaunch = row.is_launch[index];
    const isDimmed = matches !== null && !matches[op];
    const x = Math.floor(left);
    // A pixel between wide events keeps neighbours of one phase apart.
    const width = Math.max(1, Math.floor(right) - x - (right - left > 4 ? 1 : 0));
    context.fillStyle = fill;
    context.globalAlpha = isDimmed ? 0.15 : isLaunch ? 0.35 : 1;
    context.fillRect(x, y + 1, width, BAR_HEIGHT);
    context.globalAlpha = isDimmed ? 0.5 : 1;
    if (isLaunch) context.fillRect(x, y + BAR_HEIGHT - 2, width, 3);
    if (width >= MARK_WIDTH) {
      context.fillStyle = isLaunch || isDimmed ? palette.text : ink;
      const [from, middle] = [Math.max(0, x) + 2, y + ROW_HEIGHT / 2];
      const room = Math.min(view.width, x + width) - from - MARK_WIDTH - 2;
      context.translate(from, middle);
      context.fill(MARKS[phase]);
      if (room > 2 * MARK_WIDTH)
        context.fillText(label(context, events, op, room), MARK_WIDTH, 0.5);
      context.translate(-from, -middle);
    }
    // Events that end in a pixel that is painted already would not be seen.
    const painted = Math.max(x + 1, Math.floor(right));
    index = firstReaching(row, view.startNs + painted * view.nsPerPixel, index + 1);
  }
  context.globalAlpha = 1;
}

function label(
  context: CanvasRenderingContext2D,
  { ops }: StepEvents,
  op: number,
  room: number,
): string {
  const name = ops.name[op] as string;
  const type = ops.type[op] || name;
  const layer = ops.layer[op]?.split("/").at(-1);
  const fitting = [name, layer && `${type} of ${layer}`].find(
    (text) => text && context.measureText(text).width <= room,
  );
  if (fitting) return fitting;
  const width = context.measureText(type).width;
  if (width <= room) return type;
  const kept = Math.floor((type.length * room) / width) - 2;
  return kept > 1 ? `${type.slice(0, kept)}…` : "";
}

/** A pass of its own, because the op may be among the events that a pixel hides. */
function outlineSelected(
  context: CanvasRenderingContext2D,
  view: Viewport,
  picture: Picture,
  row: Row,
  y: number,
): void {
  context.strokeStyle = picture.palette.text;
  context.lineWidth = 2;
  let index = row.op.indexOf(picture.selected, firstReaching(row, view.startNs));
  while (index >= 0) {
    const [left, right] = extent(view, row, index);
    if (left > view.width) break;
    outline(context, view, row, index, y);
    const next = firstReaching(row, view.startNs + (right + 1) * view.nsPerPixel, index + 1);
    index = row.op.indexOf(picture.selected, next);
  }
}

function outline(
  context: CanvasRenderingContext2D,
  view: Viewport,
  row: Row,
  index: number,
  y: number,
): void {
  const [left, right] = extent(view, row, index);
  if (right >= left)
    context.strokeRect(Math.floor(left) - 1, y, Math.max(3, right - left + 1), ROW_HEIGHT);
}
