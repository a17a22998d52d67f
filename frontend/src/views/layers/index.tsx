import "./layers.css";
import { batch } from "@preact/signals";
import { useMemo, useState } from "preact/hooks";
import { useSnapshotData } from "../../api/hooks";
import { ColumnMenu } from "../../components/ColumnMenu";
import { Grid, type GridRow } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { AmongNames, Path } from "../../components/Names";
import { Fix, Hidden, NoOps, Notice } from "../../components/Notice";
import { Segmented } from "../../components/Segmented";
import { layerOfSelectedOp, opened, search, searchParams, selectedLayer } from "../../state/app";
import { hashParam } from "../../state/hash";
import { readChoices, withChoices } from "../../state/lists";
import { NONE } from "../../state/opFilter";
import { formatSort, parseSort } from "../../state/sort";
import { layerColumns } from "./columns";
import { LayerOps } from "./LayerOps";
import { childrenOf, comparer, type Layer, openAtFirst, type TreeRow, visibleRows } from "./tree";
import type { Layers } from "./types";

const sortChoice = hashParam("layers.sort");
const columnChoice = hashParam("layers.columns");
const openChoices = hashParam("layers.open");
/** While this is the selected layer, the row of its own ops is the one that is picked. */
const pickedOwn = hashParam("layers.own");

export function LayersView() {
  const columns = columnChoice.value ? columnChoice.value.split(",") : null;
  const remote = useSnapshotData<Layers>("layers", { ...searchParams.value, columns });
  if (opened.value?.op_count === 0) return <NoOps />;
  return (
    <Loaded remote={remote}>{(data) => <LayerTree data={data} busy={remote.loading} />}</Loaded>
  );
}

function LayerTree({ data, busy }: { data: Layers; busy: boolean }) {
  const { whole, layers } = data;
  const [dismissed, setDismissed] = useState<string | null>(null);
  const byHand = useMemo(() => readChoices(openChoices.value), [openChoices.value]);
  const children = useMemo(() => childrenOf(layers), [layers]);
  const atFirst = useMemo(() => openAtFirst(children), [children]);
  const ofOp = layerOfSelectedOp.value === dismissed ? null : layerOfSelectedOp.value;
  const wanted = selectedLayer.value || ofOp;
  const wantsOwn = wanted === NONE || wanted === pickedOwn.value;
  const chosen = layers.find(
    ({ name, is_own }) => (name || NONE) === wanted && is_own === wantsOwn,
  );

  const leadsToWanted = (name: string) => `${wanted}${wantsOwn ? "/" : ""}`.startsWith(`${name}/`);
  const isOpen = (name: string) =>
    byHand.get(name) ?? (!!search.value || atFirst.has(name) || leadsToWanted(name));
  // A profile alone does not give the order of the model.
  const sort = parseSort(sortChoice.value || (opened.value?.has_graph ? "" : "-time"));
  const inModelOrder = visibleRows(children, isOpen);
  // An open layer would dwarf the layers inside it, which are what the bars are there to compare.
  const peers = inModelOrder.filter((row) => !row.expanded).map((row) => row.layer);
  const columns = layerColumns(data, peers);
  const sorted =
    columns.find(({ key }) => key === sort?.key)?.value ??
    (({ label, cost }: Layer) => (sort?.key === "time" ? cost.self : label));
  const rows: TreeRow[] = [
    { layer: whole, level: 1 },
    ...(sort ? visibleRows(children, isOpen, comparer(sorted, sort.descending)) : inModelOrder),
  ];

  function setOpen(names: string[], open: boolean) {
    openChoices.value = withChoices(openChoices.value, names, open);
  }

  function pick({ layer, expanded }: TreeRow) {
    // The layers around it stay open when the selection moves on.
    const around = rows.filter((each) => each.expanded).map((each) => each.layer.name);
    batch(() => {
      selectedLayer.value = layer === whole ? "" : layer.name || NONE;
      pickedOwn.value = layer.is_own ? layer.name : "";
      if (!search.value) setOpen(expanded === undefined ? around : [...around, layer.name], true);
    });
  }

  function rowAt(index: number): GridRow | undefined {
    const row = rows[index];
    if (!row) return undefined;
    const { layer, level, expanded } = row;
    const title = layer.is_own && layer.name ? `The ops of ${layer.name} itself` : layer.name;
    const name = <Path name={layer.label} title={title} />;
    return {
      cells: [name, ...columns.map((column) => column.cell(layer))],
      level,
      expanded,
      strong: layer === whole || expanded,
      selected: layer === chosen,
      toggle: expanded === undefined ? undefined : () => setOpen([layer.name], !expanded),
      activate: () => pick(row),
    };
  }

  function showWanted() {
    batch(() => {
      if (!chosen) search.value = "";
      setOpen([...byHand.keys()].filter(leadsToWanted), true);
    });
  }

  const place = rows.findIndex((row) => row.layer === chosen);
  const reason = chosen ? "is inside a closed layer" : search.value && "is left out by the search";
  const [nameColumn] = data.columns;
  return (
    <>
      {wanted && place < 0 && reason && !busy && (
        <Hidden name={wanted} reason={reason} onShow={showWanted} />
      )}
      {data.lacking && (
        <div class="layers-note" role="status">
          <Fix text={`${data.lacking.message} ${data.lacking.fix}`} />
        </div>
      )}
      {layers.length === 0 || !nameColumn ? (
        <Notice title="No layer holds an op that matches" />
      ) : (
        <AmongNames names={rows.map(({ layer }) => layer.label)}>
          {" "}
          <Grid
            label="Layers"
            isTree
            columns={[{ ...nameColumn, width: 150, grow: 6 }, ...columns]}
            rowCount={rows.length}
            rowAt={rowAt}
            sort={sort}
            onSort={(next) => {
              sortChoice.value = formatSort(next);
            }}
            listKey={`${sortChoice.value} ${search.value}`}
            reveal={place < 0 ? null : { row: place, key: wanted }}
            busy={busy}
          />
        </AmongNames>
      )}
      {chosen && (
        <LayerOps
          layer={chosen}
          onClose={() => {
            selectedLayer.value = "";
            setDismissed(layerOfSelectedOp.value);
          }}
        />
      )}
      <div class="status-line layers-status">
        <span class="muted">{!chosen && hint(data)}</span>
        <Segmented
          label="Sets of columns"
          value={columnChoice.value}
          options={[
            { value: "", label: "Costs" },
            { value: data.model_summary.join(","), label: "Model summary" },
          ]}
          onChange={(keys) => {
            columnChoice.value = keys;
          }}
        />
        <ColumnMenu columns={data.columns} shown={data.keys} choice={columnChoice} />
      </div>
    </>
  );
}

function hint({ whole, layers }: Layers): string {
  const first =
    search.value || layers.some(({ name }) => name)
      ? "Pick a layer to see its forward ops beside their backward ops."
      : "No op of this snapshot has a layer: the log names no scopes or modules.";
  return (
    first + (whole.cost.self === null ? " No profile was logged, so the phases count ops." : "")
  );
}
