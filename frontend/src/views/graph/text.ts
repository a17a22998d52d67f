/** The words on boxes, ports and edges, and the room that they need. */
import { PHASES, type Phase } from "../../api/types";
import { formatShape, formatTime, plural } from "../../format";
import { themeColor } from "../../state/theme";
import type { Box, Edge, Port } from "./types";

export const TITLE_FONT = "500 13px";
export const SMALL_FONT = "11px";

const SHORT_PHASES: Record<Phase, string> = {
  input: "input",
  forward: "fwd",
  backward: "bwd",
  optimizer: "opt",
  other: "other",
};
const FATES: Record<string, string> = {
  fused: "fused",
  optimized_away: "optimized away",
  no_ops: "optimized away, or not called",
};

const rulers = new Map<string, CanvasRenderingContext2D | null>();

export function textWidth(text: string, font: string): number {
  if (!rulers.has(font)) {
    const ruler = document.createElement("canvas").getContext("2d");
    if (ruler) ruler.font = `${font} ${themeColor("--font")}`;
    rulers.set(font, ruler);
  }
  return Math.ceil(rulers.get(font)?.measureText(text).width ?? 0);
}

/** Shortens in the middle, because names mostly differ at their ends. */
export function shorten(text: string, font: string, room: number): string {
  const width = textWidth(text, font);
  if (width <= room) return text;
  const letters = [...text];
  for (let kept = Math.floor((letters.length * room) / width / 2); kept > 0; kept--) {
    const short = `${letters.slice(0, kept).join("")}…${letters.slice(-kept).join("")}`;
    if (textWidth(short, font) <= room) return short;
  }
  return "…";
}

export function totalUs(box: Box): number | null {
  const times = Object.values(box.times_us);
  return times.length ? times.reduce((sum, time) => sum + time) : null;
}

function times(box: Box, names: (phase: Phase) => string): string[] {
  return PHASES.flatMap((phase) => {
    const time = box.times_us[phase];
    return time === undefined ? [] : `${names(phase)} ${formatTime(time)}`;
  });
}

function nature(box: Box): string[] {
  const size =
    box.layers.length > 1 ? plural(box.layers.length, "layer") : plural(box.op_count, "op");
  return [box.type ?? size, FATES[box.fate ?? ""] ?? []].flat();
}

/** The second line of a box. */
export function detail(box: Box): string {
  const costs = times(box, (phase) => SHORT_PHASES[phase]);
  // A type that repeats the name says nothing, and a layer's times matter more than its size.
  const isDull =
    box.type === null ? costs.length > 0 && box.kind !== "part" : box.type === box.label;
  const words = nature(box).slice(isDull ? 1 : 0);
  const { length } = box.devices;
  const devices = length > 2 ? plural(length, "device") : length > 1 ? box.devices.join(" + ") : [];
  return [words, devices, costs].flat().join(" · ");
}

/** All that a box says, unshortened, a fact a line. */
export function description(box: Box): string[] {
  const name = box.op ?? (box.kind === "layer" ? box.layer : null) ?? box.label;
  return [name, nature(box).join(", "), ...times(box, (phase) => phase), ...box.devices];
}

export function portLabel(port: Port, isInput: boolean): string {
  const count = port.numbers.length;
  const name = count === 1 ? (port.labels[0] ?? "") : `${count} others`;
  return `${isInput ? "from" : "to"} ${shorten(name, SMALL_FONT, 180)}`;
}

export function edgeLabel({ tensor_count, shapes }: Edge): string {
  if (tensor_count > 1) return `${tensor_count} tensors`;
  return shapes[0] ? shorten(formatShape(shapes[0]), SMALL_FONT, 160) : "";
}

export function edgeDescription({ tensor_count, shapes }: Edge): string {
  if (tensor_count === 0) return "Control edge";
  const lines = shapes.map((shape) => (shape ? formatShape(shape) : "shape not logged"));
  return [...lines, ...(tensor_count > shapes.length ? ["…"] : [])].join("\n");
}
