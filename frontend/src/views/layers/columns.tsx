import type { ComponentChildren } from "preact";
import { formatValue, isNumeric, type Measure } from "../../api/measures";
import { PHASES, type Phase } from "../../api/types";
import { PhaseStack, sizeOf, TimeBar } from "../../components/Bars";
import type { GridColumn } from "../../components/Grid";
import { PhaseLabel } from "../../components/Phase";
import { formatCount, UNKNOWN } from "../../format";
import type { Layer } from "./tree";
import type { Layers } from "./types";

export interface LayerColumn extends GridColumn {
  value: (layer: Layer) => unknown;
  cell: (layer: Layer) => ComponentChildren;
}

const BLURRED = "A fusion moved the time of a matmul or a convolution into or out of this layer.";
const BLURRED_KEYS = ["ratio", "flop_rate"];

const isPhase = (key: string): key is Phase => PHASES.includes(key as Phase);

function plainColumn(measure: Measure): LayerColumn {
  const { key, label, unit } = measure;
  const numeric = isNumeric(unit);
  return {
    ...measure,
    // A heading needs room for its label and the sort arrow.
    width: Math.max(unit === "count" ? 56 : numeric ? 68 : 110, label.length * 6 + 30),
    grow: numeric ? 0 : 0.6,
    numeric,
    value: (layer) => layer.values[key],
    cell: ({ values, blurred }) => {
      if (values[key] != null) {
        const text = formatValue(unit, values[key]);
        return numeric ? (
          text
        ) : (
          <span class="clipped" title={text}>
            {text}
          </span>
        );
      }
      const isBlurred = blurred && BLURRED_KEYS.includes(key);
      return (
        <span class="muted" title={isBlurred ? BLURRED : undefined}>
          {isBlurred ? "fused" : UNKNOWN}
        </span>
      );
    },
  };
}

/** The columns after the name. Bars are to the scale of the costliest of `peers`. */
export function layerColumns(data: Layers, peers: Layer[]): LayerColumn[] {
  const { whole, layers, keys } = data;
  const timed = whole.cost.self !== null;
  const isPeer = new Set(peers);
  const most = (size: (layer: Layer) => number) =>
    peers.reduce((top, each) => Math.max(top, size(each)), 0);
  const phases = keys.filter(isPhase);
  const largest = most(({ cost }) => sizeOf(cost, timed));
  const largestPhase = most(({ cost }) =>
    Math.max(...phases.map((phase) => cost.phases[phase]?.self ?? 0)),
  );

  function phaseColumn(measure: Measure, phase: Phase): LayerColumn {
    const heading = { ...measure, label: <PhaseLabel phase={phase} />, width: 98, numeric: true };
    if (!timed) {
      const value = ({ cost }: Layer) => cost.phases[phase]?.op_count ?? 0;
      const help = `The number of its ${phase} ops.`;
      return { ...heading, help, value, cell: (layer) => formatCount(value(layer)) };
    }
    const value = ({ cost }: Layer) => cost.phases[phase]?.self;
    const cell = (layer: Layer) => (
      <TimeBar us={value(layer)} largest={isPeer.has(layer) ? largestPhase : 0} phase={phase} />
    );
    return { ...heading, grow: 1, value, cell };
  }

  const split: LayerColumn = {
    key: "split",
    label: "By phase",
    help: "Its ops, split by phase.",
    width: 80,
    grow: 1,
    sortable: false,
    value: () => null,
    cell: (layer) =>
      isPeer.has(layer) && (
        <PhaseStack phases={layer.cost.phases} largest={largest} timed={false} />
      ),
  };

  const hasValues = (key: string) =>
    [whole, ...layers].some(({ values }) => values[key] != null) || (key === "ratio" && timed);
  const columns = data.shown
    .filter(({ key }) => key !== "name" && (isPhase(key) || hasValues(key)))
    .map((each) => (isPhase(each.key) ? phaseColumn(each, each.key) : plainColumn(each)));
  const last = columns.findLastIndex(({ key }) => isPhase(key) || key === "remainder");
  return timed || last < 0 ? columns : columns.toSpliced(last + 1, 0, split);
}
