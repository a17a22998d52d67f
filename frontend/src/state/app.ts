/** The state that all views share. An empty string means "none" or "the default". */
import { batch, computed, signal } from "@preact/signals";
import type { Finding, OpenedSnapshot } from "../api/types";
import { enterNewPlace, hashParam } from "./hash";

export const run = hashParam("run");
export const snapshot = hashParam("snapshot");
/** The index of one profiled step; empty for the mean of all. */
export const step = hashParam("step");
/** The number of one rank; empty for all. */
export const rank = hashParam("rank");
export const view = hashParam("view");
export const selectedOp = hashParam("op");
export const selectedLayer = hashParam("layer");
export const selectedKernel = hashParam("kernel");
export const search = hashParam("q");
export const searchIsRegex = hashParam("regex");
/** What Enter and Shift+Enter in the search box do, in a view that has an order of hits. */
export const stepThroughHits = { current: null as ((by: 1 | -1) => void) | null };

/** The loaded snapshot. Views are only shown while there is one, and start anew for each. */
export const opened = signal<OpenedSnapshot | null>(null);
/** About the logdir as a whole, such as a folder that cannot be read. */
export const logdirFindings = signal<Finding[]>([]);
/** Set by the op panel. */
export const layerOfSelectedOp = signal<string | null>(null);
/** Counts presses of TensorBoard's reload button. */
export const reloads = signal(0);

export const allFindings = computed(() => [
  ...(opened.value?.findings ?? []),
  ...logdirFindings.value,
]);

export const snapshotParams = computed(() => ({
  run: opened.value?.run,
  snapshot: opened.value?.name,
  rank: opened.value?.rank,
  step: step.value || null,
}));

export const searchParams = computed(() =>
  search.value ? { q: search.value, regex: searchIsRegex.value === "1" } : {},
);

/** One rank alone has no Ranks view, so a way from there leads to its Overview. */
export function showRankAlone(number: number): void {
  enterNewPlace();
  batch(() => {
    rank.value = String(number);
    if (view.value === "ranks") view.value = "";
  });
}

export function showLayer(layer: string, inView = "layers"): void {
  batch(() => {
    selectedLayer.value = layer;
    view.value = inView;
  });
}

export function showKernel(kernel: string): void {
  batch(() => {
    selectedKernel.value = kernel;
    view.value = "kernels";
  });
}
