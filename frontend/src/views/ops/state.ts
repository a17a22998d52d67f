import { computed } from "@preact/signals";
import { opened, step } from "../../state/app";
import { hashParam } from "../../state/hash";

export const groupBy = hashParam("ops.group");

/** Each name is followed by a line break, so that the empty name can be among them. */
const openGroupNames = hashParam("ops.open");
export const openGroups = computed(() => openGroupNames.value.split("\n").slice(0, -1));

export function setOpenGroups(names: string[]): void {
  openGroupNames.value = names.map((name) => `${name}\n`).join("");
}

/** In a narrower window, as in a notebook, all default columns would push the time out of sight. */
const NARROW_PIXELS = 900;

export const columnChoice = hashParam("ops.columns");

export const shownColumnKeys = computed(() => {
  if (columnChoice.value) return columnChoice.value.split(",");
  // The critical path is of all steps together.
  const times = ["self", "share", "calls", ...(step.value ? [] : ["critical"])];
  const last = opened.value?.steps.length ? times : ["outputs"];
  const keys = ["name", "type", "phase", "layer", "device", ...last];
  return innerWidth < NARROW_PIXELS
    ? keys.filter((key) => !["layer", "calls", "critical"].includes(key))
    : keys;
});
