import type { ComponentChildren } from "preact";
import type { Phase } from "../../api/types";
import { PhaseStack, sizeOf, TimeBar } from "../../components/Bars";
import type { GridColumn } from "../../components/Grid";
import { PhaseLabel } from "../../components/Phase";
import { formatCount, formatLarge, formatShare, formatTime, UNKNOWN } from "../../format";
import type { Layer } from "./tree";

export interface LayerColumn extends GridColumn {
  value: (layer: Layer) => number | null;
  cell: (layer: Layer) => ComponentChildren;
}

const SIDE_BY_SIDE: Phase[] = ["forward", "backward", "optimizer"];

function figure(
  heading: Pick<GridColumn, "key" | "label" | "help" | "width">,
  value: LayerColumn["value"],
  format: (value: number) => string,
): LayerColumn {
  const cell = (layer: Layer) => {
    const amount = value(layer);
    return amount === null ? <span class="muted">{UNKNOWN}</span> : format(amount);
  };
  return { ...heading, numeric: true, value, cell };
}

function backwardRatio({ cost: { phases }, blurred }: Layer): number | null {
  const forward = phases.forward?.self;
  const backward = phases.backward?.self;
  return !blurred && forward && backward != null ? backward / forward : null;
}

const RATIO: LayerColumn = {
  key: "ratio",
  label: "Bwd ÷ fwd",
  help: "Backward time divided by forward time.",
  width: 90,
  numeric: true,
  value: backwardRatio,
  cell: (layer) => {
    const ratio = backwardRatio(layer);
    if (ratio !== null) return ratio < 0.01 ? "<0.01×" : `${ratio.toFixed(ratio < 1 ? 2 : 1)}×`;
    if (!layer.blurred) return <span class="muted">{UNKNOWN}</span>;
    const why = "A fusion moved the time of a matmul or a convolution into or out of this layer.";
    return (
      <span class="muted" title={why}>
        fused
      </span>
    );
  },
};

/** The columns after the name. Bars are to the scale of the costliest of `peers`. */
export function layerColumns(whole: Layer, peers: Layer[]): LayerColumn[] {
  const wholeUs = whole.cost.self;
  const timed = wholeUs !== null;
  const most = (size: (layer: Layer) => number) =>
    peers.reduce((top, each) => Math.max(top, size(each)), 0);
  const largest = most(({ cost }) => sizeOf(cost, timed));
  const largestPhase = most(({ cost }) =>
    Math.max(...SIDE_BY_SIDE.map((phase) => cost.phases[phase]?.self ?? 0)),
  );
  const isPeer = new Set(peers);

  const phaseColumn = (phase: Phase): LayerColumn => {
    const heading = { key: phase, label: <PhaseLabel phase={phase} />, width: 104 };
    if (!timed) {
      const help = `The number of its ${phase} ops.`;
      return figure(
        { ...heading, help },
        ({ cost }) => cost.phases[phase]?.op_count ?? 0,
        formatCount,
      );
    }
    const value = ({ cost }: Layer) => cost.phases[phase]?.self ?? null;
    return {
      ...heading,
      help: `The self time per step of its ${phase} ops.`,
      grow: 1,
      numeric: true,
      value,
      cell: (layer) => (
        <TimeBar us={value(layer)} largest={isPeer.has(layer) ? largestPhase : 0} phase={phase} />
      ),
    };
  };

  const split: LayerColumn = {
    key: "split",
    label: "By phase",
    help: `Its ${timed ? "time" : "ops"}, split by phase.`,
    width: 80,
    grow: 1,
    sortable: false,
    value: () => null,
    cell: (layer) =>
      isPeer.has(layer) && (
        <PhaseStack phases={layer.cost.phases} largest={largest} timed={timed} />
      ),
  };

  const columns = [
    ...SIDE_BY_SIDE.map(phaseColumn),
    timed && RATIO,
    timed &&
      figure(
        {
          key: "time",
          label: "Time",
          width: 68,
          help: "The self time per step of its ops in all phases.",
        },
        ({ cost }) => cost.self,
        formatTime,
      ),
    timed &&
      figure(
        {
          key: "share",
          label: "Share",
          width: 66,
          help: "Its time as a share of the op time of the whole step.",
        },
        ({ cost }) => (cost.self === null || !wholeUs ? null : cost.self / wholeUs),
        formatShare,
      ),
    !timed && split,
    figure(
      { key: "ops", label: "Ops", width: 68, help: "The number of its ops, plumbing included." },
      ({ cost }) => cost.op_count,
      formatCount,
    ),
    whole.parameters !== null &&
      figure(
        {
          key: "parameters",
          label: "Parameters",
          width: 98,
          help: "The elements of its variables.",
        },
        ({ parameters }) => parameters,
        formatLarge,
      ),
    whole.flops !== null &&
      figure(
        {
          key: "flops",
          label: "FLOPs",
          width: 76,
          help: "Of its ops whose shapes are logged, in all phases. An op in a loop counts once.",
        },
        ({ flops }) => flops,
        formatLarge,
      ),
  ];
  return columns.filter((column) => column !== false);
}
