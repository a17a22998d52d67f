import type { ComponentChildren } from "preact";
import { formatValue, type Measure, type Unit } from "../../api/measures";
import type { Output } from "../../api/types";
import { TimeBar } from "../../components/Bars";
import type { GridColumn } from "../../components/Grid";
import { DeviceName, FusedWith, Path, Untimed } from "../../components/Names";
import { PhaseLabel } from "../../components/Phase";
import { formatShape, plural, UNKNOWN } from "../../format";
import { opened } from "../../state/app";
import { groupBy } from "./state";
import type { Group, OpRow } from "./types";

type Layout = Pick<GridColumn, "width" | "grow" | "numeric">;

const LAYOUTS: Record<Unit, Layout> = {
  path: { width: 96, grow: 1.7 },
  text: { width: 96, grow: 1.6 },
  phase: { width: 100 },
  device: { width: 76, grow: 0.5 },
  outputs: { width: 130, grow: 1 },
  time: { width: 110, grow: 1.1, numeric: true },
  share: { width: 68, numeric: true },
  ratio: { width: 68, numeric: true },
  count: { width: 64, numeric: true },
  large: { width: 84, numeric: true },
  bytes: { width: 112, numeric: true },
  bandwidth: { width: 112, numeric: true },
};

const WIDEST_DEVICE = 200;

export function gridColumn(column: Measure): GridColumn {
  if (column.key === "name") return { ...column, width: 190, grow: 3.6 };
  const layout = LAYOUTS[column.unit];
  // A heading needs room for its label and the sort arrow.
  const widths = [layout.width, column.label.length * 6 + 36];
  if (column.unit === "device") {
    const labels = Object.values(opened.value?.device_labels ?? {});
    widths.push(...labels.map((label) => Math.min(label.length * 7.5 + 20, WIDEST_DEVICE)));
  }
  return { ...column, ...layout, width: Math.max(...widths) };
}

function Clipped({ text }: { text: string }) {
  return (
    <span class="clipped" title={text}>
      {text}
    </span>
  );
}

export function opCell(op: OpRow, { key, unit }: Measure, largest = 0): ComponentChildren {
  const value = op[key];
  if (value === undefined) return null;
  if (value === null)
    return key === "self" ? <Untimed op={op} /> : <span class="muted">{UNKNOWN}</span>;
  switch (unit) {
    case "path":
      return <Path name={value as string} />;
    case "text":
      return (
        <>
          <Clipped text={value as string} />
          {key === "type" && <FusedWith types={op.fused_with} />}
        </>
      );
    case "phase":
      return <PhaseLabel phase={op.phase} />;
    case "device":
      return <DeviceName name={value as string} />;
    case "outputs":
      return (
        <Clipped
          text={(value as Output[]).map(({ shape }) => formatShape(shape)).join(", ") || UNKNOWN}
        />
      );
    case "time":
      return <TimeBar us={value as number} largest={largest} phase={op.phase} />;
    default:
      return formatValue(unit, value);
  }
}

export function groupCell(
  group: Group,
  { key, unit }: Measure,
  largest: number,
): ComponentChildren {
  if (key === "self") return <TimeBar us={group.self} largest={largest} />;
  if (key !== "name") return key in group && formatValue(unit, group[key]);
  return (
    <>
      <Path name={group.name || `(no ${groupBy.value})`} />
      <span class="group-count muted">{plural(group.op_count, "op")}</span>
    </>
  );
}
