import { batch } from "@preact/signals";
import { view } from "../../state/app";
import { hashParam } from "../../state/hash";

/** With commas between. Empty for a typical rank and the latest. */
export const timelineRanks = hashParam("timeline.ranks");

export function showOnTimeline(ranks: number[]): void {
  batch(() => {
    timelineRanks.value = [...new Set(ranks)].join(",");
    view.value = "timeline";
  });
}
