/** The theme's colours, in the form that a canvas takes. */
import { PHASES } from "../../api/types";
import { themeColor } from "../../state/theme";
import type { Item } from "./events";
import { STEP_PARTS } from "./parts";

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
    others: paints("timeline", ["span", "leftover"]),
    background: themeColor("--background"),
    surface: themeColor("--surface"),
    border: themeColor("--border"),
    text: themeColor("--text"),
    muted: themeColor("--text-muted"),
    font: `11px ${themeColor("--font")}`,
  };
}

export function paintOf(palette: Palette, { kind, phase, part }: Item) {
  if (phase) return palette.phases[phase];
  return part ? palette.parts[part] : palette.others[kind === "span" ? kind : "leftover"];
}
