import { useState } from "preact/hooks";
import type { OpenedSnapshot, SnapshotInfo } from "../api/types";
import { Select } from "../components/Select";
import { formatTime, plural } from "../format";
import { rank, step } from "../state/app";
import { enterNewPlace } from "../state/hash";
import { openSnapshot, type Selection } from "./useSelection";

/** Only the snapshot that is open knows its steps. */
function describe(info: SnapshotInfo, outline?: OpenedSnapshot): string {
  const label = info.label + (outline?.name === info.name ? outline.label_suffix : "");
  if (info.has_graph === info.has_timing) return label;
  return `${label} (${info.has_graph ? "graph" : "timing"} only)`;
}

export function Pickers({ selection }: { selection: Selection }) {
  const { run = "", snapshot = "", runs, listing, outline, rankChoices } = selection;
  const [unfolded, setUnfolded] = useState(false);
  const snapshots = listing?.snapshots ?? [];
  const isFolded = (info: SnapshotInfo) => info.trivial && info.name !== snapshot;
  const foldedCount = snapshots.filter(isFolded).length;
  const steps = outline?.steps ?? [];
  const allSteps = outline?.hidden_warm_up
    ? "All steps after the warm-up"
    : `All ${steps.length} profiled steps`;

  return (
    <div class="pickers">
      <Select
        label="Run"
        value={run}
        options={(runs?.runs ?? []).map((name) => ({ value: name, label: name }))}
        onChange={(name) => openSnapshot(name)}
      />
      <Select
        label="Snapshot"
        value={snapshot}
        options={snapshots
          .filter((info) => unfolded || !isFolded(info))
          .map((info) => ({ value: info.name, label: describe(info, outline) }))}
        onChange={(name) => openSnapshot(run, name)}
      />
      {foldedCount > 0 && (
        <label class="check muted" title="List the small graphs that only set things up, too">
          <input type="checkbox" checked={unfolded} onChange={() => setUnfolded(!unfolded)} />
          {plural(foldedCount, "set-up graph")}
        </label>
      )}
      {rankChoices.length > 0 && (
        <Select
          label="Rank"
          value={rank.value}
          options={[
            { value: "", label: `Mean of ${plural(rankChoices.length, "rank")}` },
            ...rankChoices.map((each) => ({ value: String(each), label: `Rank ${each} alone` })),
          ]}
          onChange={(number) => {
            enterNewPlace();
            rank.value = number;
          }}
        />
      )}
      {steps.length > 1 && (
        <Select
          label="Step"
          value={step.value}
          options={[
            { value: "", label: allSteps },
            ...steps.map(({ name, wall_us }, index) => ({
              value: String(index),
              label: wall_us === null ? name : `${name}  (${formatTime(wall_us)})`,
            })),
          ]}
          onChange={(index) => {
            step.value = index;
          }}
        />
      )}
    </div>
  );
}
