/** From the URL's run and snapshot, either of which may be left open, to a loaded snapshot. */
import { batch } from "@preact/signals";
import { useLayoutEffect } from "preact/hooks";
import { type Remote, useData } from "../api/hooks";
import type { Listing, OpenedSnapshot, Runs } from "../api/types";
import {
  logdirFindings,
  opened,
  rank,
  reloads,
  run,
  selectedOp,
  snapshot,
  step,
} from "../state/app";
import { enterNewPlace, resetHashParams } from "../state/hash";

export interface Selection {
  runs?: Runs;
  run?: string;
  listing?: Listing;
  snapshot?: string;
  outline?: OpenedSnapshot;
  /** Those of the snapshot, also while one of them is still being read. */
  rankChoices: number[];
  /** The request that stands between the page and an open snapshot. */
  waiting: Remote<unknown>;
}

export function useSelection(): Selection {
  const version = reloads.value;
  // The server knows the logdir as it was at the last reload, which may be long ago.
  const refreshed = useData("refresh");
  const runs = useData<Runs>(refreshed.loading ? null : "runs", {}, version);
  const best = useData<{ run: string | null }>(
    refreshed.loading || run.value ? null : "default_run",
    {},
    version,
  );
  const runName = refreshed.loading ? undefined : run.value || best.data?.run || undefined;

  const listed = useData<Listing>(runName ? "snapshots" : null, { run: runName }, version);
  const listing = listed.data?.run === runName ? listed.data : undefined;
  const name = snapshot.value || listing?.default || undefined;

  const params = { run: runName, snapshot: name, rank: rank.value || null };
  const loaded = useData<OpenedSnapshot>(listing && name ? "outline" : null, params, version);
  const isOfSnapshot = loaded.data?.run === runName && loaded.data?.name === name;
  const isCurrent = isOfSnapshot && loaded.data?.rank === (rank.value ? Number(rank.value) : null);
  const outline = isCurrent ? loaded.data : undefined;

  useLayoutEffect(() => {
    batch(() => {
      const old = opened.peek();
      if (old?.revision !== outline?.revision) opened.value = outline ?? null;
      if (!outline) return;
      run.value = outline.run;
      if (!outline.steps[Number(step.peek())]) step.value = "";
    });
  }, [outline]);

  useLayoutEffect(() => {
    logdirFindings.value = runs.data?.findings ?? [];
  }, [runs.data]);

  // A reload moves on to a newer snapshot only while nothing in this one is picked.
  const isPicked = !!(selectedOp.value || step.value || rank.value);
  useLayoutEffect(() => {
    if (isPicked && outline) snapshot.value = outline.name;
  }, [isPicked, outline]);

  const requests = [runs, best, listed, loaded];
  const waiting =
    requests.find((request) => request.error !== undefined) ??
    [refreshed, ...requests].findLast((request) => request.loading) ??
    loaded;
  const rankChoices = (isOfSnapshot && loaded.data?.rank_choices) || [];
  return { runs: runs.data, run: runName, listing, snapshot: name, outline, rankChoices, waiting };
}

/** How the user likes to look carries over to another snapshot; what they look at does not. */
const KEPT = new Set([
  "view",
  "q",
  "regex",
  "ops.phase",
  "ops.plumbing",
  "ops.sort",
  "ops.group",
  "ops.columns",
  "layers.columns",
  "graph.colour",
  "timeline.critical",
  "memory.gib",
]);

export function openSnapshot(runName: string, name = ""): void {
  enterNewPlace();
  batch(() => {
    // A comparison names its own two snapshots.
    resetHashParams((key) => KEPT.has(key) || key.startsWith("compare."));
    run.value = runName;
    snapshot.value = name;
  });
}
