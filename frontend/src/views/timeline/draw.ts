/** Paints the events in view. */
import type { Phase } from "../../api/types";
import { formatTime } from "../../format";
import { AXIS_HEIGHT, ticks } from "./axis";
import { coverageOf, NARROW, type Viewport } from "./coverage";
import {
  endOf,
  firstReaching,
  type Item,
  isOp,
  type Row,
  type Spot,
  type StepEvents,
  startOf,
} from "./events";
import { type Palette, paintOf } from "./palette";
import { type Band, ROW_HEIGHT, type Stack } from "./stack";

const BAR_HEIGHT = ROW_HEIGHT - 2;
const MARK_WIDTH = 10;
/** Opacities: of a launch, of what a highlight leaves out, and of a pixel that is barely touched. */
const [LAUNCH, DIMMED, FAINTEST] = [0.35, 0.15, 0.12];
/** A highlighted event has to be found, however little of its pixel it covers. */
const FAINTEST_LIT = 0.6;
const MOST_STRIPS = 9;
/** The shapes of the phases' legend, so that colour is not the only signal. */
const MARKS: Record<Phase, Path2D> = {
  input: new Path2D("M0-3h6v6h-6z"),
  forward: new Path2D("M0-3.5l6 3.5l-6 3.5z"),
  backward: new Path2D("M6-3.5v7l-6-3.5z"),
  optimizer: new Path2D("M3-4l3.5 4l-3.5 4l-3.5-4z"),
  other: new Path2D("M0 0a3 3 0 0 0 6 0a3 3 0 0 0-6 0"),
};

export interface Picture {
  events: StepEvents;
  stack: Stack;
  /** For each item, whether it is the selected op; null if none is. */
  selected: boolean[] | null;
  /** For each item, whether it matches the search; null without a search. */
  matches: boolean[] | null;
  pointed: Spot | null;
  palette: Palette;
}

type Context = CanvasRenderingContext2D;

export function draw(context: Context, view: Viewport, picture: Picture): void {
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
  for (const band of stack.bands) {
    if (inView(band.y, band.height)) drawBand(context, view, picture, band, screenY(band.y));
  }
  for (const { row, y } of stack.tracks) {
    if (!inView(y, ROW_HEIGHT)) continue;
    drawRow(context, view, picture, row, screenY(y) + 1, BAR_HEIGHT);
    outlineSelected(context, view, picture, row, screenY(y));
  }
  if (pointed) {
    context.strokeStyle = palette.text;
    context.lineWidth = 1;
    outline(context, extent(view, pointed.track.row, pointed.index), screenY(pointed.track.y));
  }

  context.fillStyle = palette.background;
  context.fillRect(0, 0, width, AXIS_HEIGHT);
  markTheStep(context, view, picture);
  context.fillStyle = palette.border;
  context.fillRect(0, AXIS_HEIGHT - 1, width, 1);
  for (const { x } of marks) context.fillRect(x, 6, 1, AXIS_HEIGHT - 6);
  context.fillStyle = palette.muted;
  for (const { x, label } of marks) {
    if (x + 4 + context.measureText(label).width <= width)
      context.fillText(label, x + 4, AXIS_HEIGHT / 2);
  }
}

/** Lines at its start and its end, and a tint on the axis before and after it. */
function markTheStep(context: Context, view: Viewport, { events, palette }: Picture): void {
  const [from = 0, to = 0] = [0, events.wall_ns].map((ns) =>
    Math.max(-2, Math.min(view.width, Math.round((ns - view.startNs) / view.nsPerPixel))),
  );
  context.fillStyle = palette.surface;
  context.fillRect(0, 0, from, AXIS_HEIGHT);
  context.fillRect(to, 0, view.width - to, AXIS_HEIGHT);
  context.fillStyle = palette.muted;
  for (const x of [from - 1, to]) context.fillRect(x, 0, 1, view.height);
}

function drawBand(context: Context, view: Viewport, picture: Picture, band: Band, y: number): void {
  context.fillStyle = picture.palette.surface;
  if (band.isHeading) context.fillRect(0, y, view.width, band.height);
  context.fillStyle = picture.palette.border;
  context.fillRect(0, y + band.height - 1, view.width, 1);
  const count = Math.min(band.strips.length, MOST_STRIPS);
  const height = Math.floor(BAR_HEIGHT / count);
  band.strips.forEach((row, place) => {
    drawRow(context, view, picture, row, y + 3 + (place % count) * height, height);
  });
}

/** The pixels of an event, cut to just beyond the canvas: far outside it, drawing goes wrong. */
function extent(view: Viewport, row: Row, index: number): [number, number] {
  const left = Math.max(-4, (startOf(row, index) - view.startNs) / view.nsPerPixel);
  const right = Math.min(view.width + 4, (endOf(row, index) - view.startNs) / view.nsPerPixel);
  return [left, right];
}

function drawRow(
  context: Context,
  view: Viewport,
  { events, matches, palette }: Picture,
  row: Row,
  y: number,
  height: number,
): void {
  const itemAt = (index: number) => events.items[row.item[index] as number] as Item;
  // Waits and spans say where the step is, and so are never dimmed.
  const isContext = (index: number) => ["wait", "span"].includes(itemAt(index).kind);
  const highlights = (!!matches || !!row.is_critical) && !isContext(0);
  const isLit = (index: number) =>
    !highlights ||
    ((matches?.[row.item[index] as number] ?? true) && row.is_critical?.[index] !== 0);
  const opacity = (index: number) =>
    !isLit(index) ? DIMMED : itemAt(index).kind === "launch" ? LAUNCH : 1;

  const { share, event } = coverageOf(row, view, isLit);
  event.forEach((index, x) => {
    if (index < 0) return;
    const least = highlights && isLit(index) ? FAINTEST_LIT : FAINTEST;
    const own = least + (1 - least) * Math.min(1, share[x] as number);
    context.fillStyle = paintOf(palette, itemAt(index)).fill;
    context.globalAlpha = Math.max(own * opacity(index), isLit(index) ? least : 0);
    context.fillRect(x, y, 1, height);
  });

  for (let index = firstReaching(row, view.startNs); index < row.item.length; index++) {
    if (startOf(row, index) > view.startNs + view.width * view.nsPerPixel) break;
    if ((row.duration_ns[index] as number) < NARROW * view.nsPerPixel) continue;
    const [left, right] = extent(view, row, index);
    const item = itemAt(index);
    const { fill, ink } = paintOf(palette, item);
    // A pixel between wide events keeps neighbours of one colour apart.
    const width = right - left - (right - left > 6 ? 1 : 0);
    context.fillStyle = fill;
    context.globalAlpha = opacity(index);
    context.fillRect(left, y, width, height);
    if (height < BAR_HEIGHT) continue;
    context.globalAlpha = isLit(index) ? 1 : 0.5;
    if (item.kind === "launch") context.fillRect(left, y + height - 3, width, 3);
    context.fillStyle = opacity(index) < 1 ? palette.text : ink;
    const [from, to] = [Math.max(0, left) + 3, Math.min(view.width, left + width) - 2];
    if (to - from >= MARK_WIDTH / 2) {
      write(context, item, row.duration_ns[index] as number, [from, to], y + height / 2);
    }
  }
  context.globalAlpha = 1;
}

function write(
  context: Context,
  item: Item,
  durationNs: number,
  [from, to]: [number, number],
  y: number,
): void {
  const indent = item.phase ? MARK_WIDTH : 0;
  context.translate(from, y);
  if (item.phase) context.fill(MARKS[item.phase]);
  const room = to - from - indent;
  if (room > 2 * MARK_WIDTH) {
    context.fillText(fitted(context, labelsOf(item, durationNs), room), indent, 0.5, room);
  }
  context.translate(-from, -y);
}

/** The longest first. */
function labelsOf(item: Item, durationNs: number): string[] {
  const { name, kernel, layer } = item;
  if (!isOp(item)) return [`${name} · ${formatTime(durationNs / 1000)}`, name];
  const type = item.type || name;
  const inLayer = layer ? `${type} of ${layer.split("/").at(-1)}` : type;
  return kernel
    ? [`${kernel} · ${name}`, `${kernel} · ${inLayer}`, `${kernel} · ${type}`, kernel]
    : [name, inLayer, type];
}

/** The first that fits, or else the start of the last. */
function fitted(context: Context, texts: string[], room: number): string {
  const fitting = texts.find((text) => context.measureText(text).width <= room);
  if (fitting !== undefined) return fitting;
  const last = texts.at(-1) ?? "";
  const kept = Math.floor((last.length * room) / context.measureText(last).width) - 2;
  return kept > 1 ? `${last.slice(0, kept)}…` : "";
}

/** A pass of its own, because the op may be among the events that share a pixel. */
function outlineSelected(
  context: Context,
  view: Viewport,
  { selected, palette }: Picture,
  row: Row,
  y: number,
): void {
  if (!selected) return;
  context.strokeStyle = palette.text;
  context.lineWidth = 2;
  let outlined = -Infinity;
  for (let index = firstReaching(row, view.startNs); index < row.item.length; index++) {
    if (!selected[row.item[index] as number]) continue;
    const [left, right] = extent(view, row, index);
    if (left > view.width) break;
    if (right < outlined + 1) continue;
    outline(context, [left, right], y);
    outlined = right;
  }
}

function outline(context: Context, [left, right]: [number, number], y: number): void {
  if (right >= left)
    context.strokeRect(Math.floor(left) - 1, y, Math.max(3, right - left + 1), ROW_HEIGHT);
}
