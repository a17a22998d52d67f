/** The ways to colour a graph, each with its legend. */
import type { ComponentChildren } from "preact";
import { PHASES } from "../../api/types";
import { PhaseLegend } from "../../components/Phase";
import { formatBytes, formatShare, formatTime } from "../../format";
import { totalUs } from "./text";
import type { Box, BoxCriticalPath, BoxMemory, Paint } from "./types";
import type { Drawing } from "./useGraph";

export type ColourBy = "phase" | "time" | "critical" | "memory" | "device";

export interface Colouring {
  paint(box: Box): Paint | null;
  legend: ComponentChildren;
}

/** Okabe-Ito. With more devices the colours repeat, and the tags still tell them apart. */
const DEVICE_COLORS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2"];
const SEVERAL = "var(--phase-other)";

export function Swatch({ color, children }: { color: string; children: ComponentChildren }) {
  return (
    <span class="graph-key">
      <i style={{ background: color }} />
      {children}
    </span>
  );
}

function byPhase(boxes: Box[]): Colouring {
  return {
    paint: ({ phase }) => ({ color: `var(--phase-${phase})`, tag: phase }),
    legend: <PhaseLegend phases={PHASES.filter((p) => boxes.some((box) => box.phase === p))} />,
  };
}

/** The scale ends at the costliest closed box, so that differences show at any depth. */
function byTime(boxes: Box[], stepUs: number | null): Colouring {
  const most = boxes.reduce((most, box) => Math.max(most, totalUs(box) ?? 0), 0);
  return {
    paint(box) {
      const time = totalUs(box);
      if (time === null || !stepUs) return null;
      const strength = most ? Math.min(1, time / most) : 0;
      return { color: "var(--graph-time)", strength, tag: formatShare(time / stepUs) };
    },
    legend: (
      <span class="graph-key">
        0 <i class="scale" /> {formatTime(most)} per step; % of all op time
      </span>
    ),
  };
}

/** `amounts` is by the number of the box. */
function byAmount(
  boxes: Box[],
  amounts: Record<string, number>,
  format: (amount: number) => string,
  meaning: string,
  faintest = 0,
): Colouring {
  const most = boxes.reduce((most, box) => Math.max(most, amounts[box.number] ?? 0), 0);
  return {
    paint({ number }) {
      const amount = amounts[number];
      if (!amount) return null;
      const strength = faintest + (1 - faintest) * (most ? Math.min(1, amount / most) : 0);
      return { color: "var(--graph-time)", strength, tag: format(amount) };
    },
    legend: (
      <span class="graph-key">
        0 <i class="scale" /> {format(most)} {meaning}
      </span>
    ),
  };
}

const unpainted = (legend: ComponentChildren): Colouring => ({ paint: () => null, legend });

function byMemory(boxes: Box[], memory?: BoxMemory): Colouring {
  if (!memory?.held_bytes) return unpainted(memory && "The log does not say what these ops hold.");
  const meaning = `of saved activations, ${memory.measured ? "measured" : "estimated"}`;
  return byAmount(boxes, memory.held_bytes, formatBytes, meaning);
}

function byCriticalPath(boxes: Box[], path?: BoxCriticalPath): Colouring {
  if (!path) return unpainted(<span aria-busy="true">Finding the critical path…</span>);
  const meaning = "on the critical path of the mean step; a plain box is not on it";
  // The path has to show as a path, also where it runs through short ops.
  return byAmount(boxes, path.critical_us, formatTime, meaning, 0.3);
}

function byDevice(boxes: Box[], known: string[]): Colouring {
  const shown = new Set(boxes.flatMap((box) => box.devices));
  const all = [...new Set([...known, ...shown])];
  const color = (device: string) =>
    DEVICE_COLORS[all.indexOf(device) % DEVICE_COLORS.length] as string;

  return {
    paint({ devices }) {
      const [first] = devices;
      if (first === undefined) return null;
      if (devices.length > 1) return { color: SEVERAL, tag: `${devices.length} devices` };
      return { color: color(first), tag: first };
    },
    legend: [
      ...all
        .filter((device) => shown.has(device))
        .map((device) => (
          <Swatch key={device} color={color(device)}>
            {device}
          </Swatch>
        )),
      boxes.some((box) => box.devices.length > 1) && (
        <Swatch key="" color={SEVERAL}>
          several
        </Swatch>
      ),
      shown.size === 0 && "The log does not say where these ops ran.",
    ],
  };
}

/** What is fetched only for one way to colour. */
interface Overlays {
  memory?: BoxMemory;
  critical?: BoxCriticalPath;
  error?: string;
}

export function colouring(by: ColourBy, drawing?: Drawing, overlays: Overlays = {}): Colouring {
  if (!drawing || overlays.error) return unpainted(overlays.error);
  const boxes = drawing.scene.boxes.filter((placed) => !placed.open).map((placed) => placed.box);
  if (by === "time") return byTime(boxes, drawing.data.step_us);
  if (by === "critical") return byCriticalPath(boxes, overlays.critical);
  if (by === "memory") return byMemory(boxes, overlays.memory);
  return by === "device" ? byDevice(boxes, drawing.data.devices) : byPhase(boxes);
}
