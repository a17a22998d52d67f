import "./kernels.css";
import { useSnapshotData } from "../../api/hooks";
import { formatValue, isNumeric, type Measure } from "../../api/measures";
import { TimeBar } from "../../components/Bars";
import { Card } from "../../components/Card";
import { Grid, type GridColumn } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { formatTime, plural, UNKNOWN } from "../../format";
import { search, searchParams, selectedKernel } from "../../state/app";
import { hashParam } from "../../state/hash";
import { formatSort, parseSort, type Sort } from "../../state/sort";
import { Launchers } from "./Launchers";
import { RooflineCard } from "./RooflineCard";
import type { Kernel, Kernels, Roofline } from "./types";

const sortChoice = hashParam("kernels.sort");
const WIDTHS: Record<string, number> = {
  short_name: 240,
  kind: 92,
  tensor_cores: 96,
  time: 120,
  per_call: 76,
};
const KEPT_END = 16;

export function KernelsView() {
  const roofline = useSnapshotData<Roofline>("roofline", searchParams.value);
  const kernels = useSnapshotData<Kernels>("kernels", searchParams.value);
  return (
    <div class="cards kernels-view">
      <Loaded remote={roofline}>{(data) => <RooflineCard data={data} />}</Loaded>
      <Loaded remote={kernels}>
        {(data) => <KernelList data={data} busy={kernels.loading} />}
      </Loaded>
    </div>
  );
}

function sorted(kernels: Kernel[], sort: Sort | null): Kernel[] {
  if (!sort) return kernels;
  const compare = ({ [sort.key]: a }: Kernel, { [sort.key]: b }: Kernel) =>
    typeof a === "string" || typeof b === "string"
      ? String(a ?? "").localeCompare(String(b ?? ""))
      : Number(a) - Number(b);
  return [...kernels].sort((a, b) => (sort.descending ? compare(b, a) : compare(a, b)));
}

function column({ key, label, help, unit }: Measure): GridColumn {
  const grow = key === "short_name" ? 1 : 0;
  return {
    key,
    label,
    help,
    grow,
    width: WIDTHS[key] ?? 62,
    numeric: isNumeric(unit),
    sortable: true,
  };
}

/** A library's kernels differ at the end of their names, so a long one is cut in the middle. */
function KernelName({ kernel: { name, short_name } }: { kernel: Kernel }) {
  return (
    <span class="kernel-name" title={name}>
      <span class="clipped">{short_name.slice(0, -KEPT_END)}</span>
      {short_name.slice(-KEPT_END)}
    </span>
  );
}

function KernelList({ data, busy }: { data: Kernels; busy: boolean }) {
  const sort = parseSort(sortChoice.value || "-time");
  const kernels = sorted(data.kernels, sort);
  const chosen = kernels.find((kernel) => kernel.short_name === selectedKernel.value) ?? kernels[0];
  if (!chosen) {
    return search.value ? <p class="card muted">No kernel matches the search.</p> : null;
  }
  const columns = data.columns.filter(({ key }) => kernels.some((each) => each[key] !== null));
  const longest = data.kernels[0]?.time ?? 0;
  function cell(kernel: Kernel, { key, unit }: Measure) {
    if (key === "time") return <TimeBar us={kernel.time} largest={longest} />;
    if (key === "short_name") return <KernelName kernel={kernel} />;
    const text = kernel[key] === null ? UNKNOWN : formatValue(unit, kernel[key]);
    return <span class={text === "other" || text === "no" ? "muted" : undefined}>{text}</span>;
  }
  return (
    <div class="card-row">
      <Card
        title="Kernels"
        class="kernel-list"
        note={`${plural(data.count, "kernel")}, ${formatTime(data.time)} per step`}
      >
        <Grid
          label="Kernels"
          isTree={false}
          columns={columns.map(column)}
          rowCount={kernels.length}
          rowAt={(index) => {
            const kernel = kernels[index];
            return (
              kernel && {
                cells: columns.map((each) => cell(kernel, each)),
                selected: kernel === chosen,
                activate: () => {
                  selectedKernel.value = kernel.short_name;
                },
              }
            );
          }}
          sort={sort}
          onSort={(next) => {
            sortChoice.value = formatSort(next);
          }}
          listKey={`${search.value} ${sortChoice.value}`}
          reveal={null}
          busy={busy}
        />
      </Card>
      <Launchers kernel={chosen.short_name} />
    </div>
  );
}
