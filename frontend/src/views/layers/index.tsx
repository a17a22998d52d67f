import "./layers.css";
import { useMemo, useState } from "preact/hooks";
import { useSnapshotData } from "../../api/hooks";
import { Grid, type GridRow } from "../../components/Grid";
import { Loaded } from "../../components/Loaded";
import { NO_LAYER } from "../../components/Names";
import { NoOps, Notice } from "../../components/Notice";
import { layerOfSelectedOp, opened, search, searchParams, selectedLayer } from "../../state/app";
import { hashParam } from "../../state/hash";
import { NONE } from "../../state/opFilter";
import { formatSort, parseSort, type Sort } from "../../state/sort";
import { type LayerColumn, layerColumns } from "./columns";
import { LayerOps } from "./LayerOps";
import { childrenOf, type Layer, openAtFirst, type TreeRow, visibleRows } from "./tree";

interface Layers {
  whole: Layer;
  layers: Layer[];
  loose: Layer | null;
}

const sortChoice = hashParam("layers.sort");

const NAME_COLUMN = {
  key: "name",
  label: "Layer",
  help: "A name scope of the forward pass. Its figures include the layers inside it.",
  width: 140,
  grow: 2.2,
};

export function LayersView() {
  const remote = useSnapshotData<Layers>("layers", searchParams.value);
  if (opened.value?.op_count === 0) return <NoOps />;
  return (
    <Loaded remote={remote}>{(data) => <LayerTree data={data} busy={remote.loading} />}</Loaded>
  );
}

function LayerTree({ data: { whole, layers, loose }, busy }: { data: Layers; busy: boolean }) {
  const [byHand, setByHand] = useState<ReadonlyMap<string, boolean>>(new Map());
  const [dismissed, setDismissed] = useState<string | null>(null);
  const children = useMemo(() => childrenOf(layers), [layers]);
  const atFirst = useMemo(() => openAtFirst(children), [children]);
  const ofOp = layerOfSelectedOp.value === dismissed ? null : layerOfSelectedOp.value;
  const wanted = selectedLayer.value || ofOp;
  const chosen = wanted === NONE ? loose : layers.find(({ name }) => name === wanted);

  const isOpen = (name: string) =>
    byHand.get(name) ?? (!!search.value || atFirst.has(name) || !!wanted?.startsWith(`${name}/`));
  // A profile alone does not give the order of the model.
  const sort = parseSort(sortChoice.value || (opened.value?.has_graph ? "" : "-time"));
  const inModelOrder = visibleRows(children, isOpen);
  // An open layer would dwarf the layers inside it, which are what the bars are there to compare.
  const peers = inModelOrder.filter((row) => !row.expanded).map((row) => row.layer);
  const columns = layerColumns(whole, peers);
  const rows: TreeRow[] = [
    { layer: whole, level: 1 },
    ...(sort ? visibleRows(children, isOpen, comparer(sort, columns)) : inModelOrder),
    ...(loose ? [{ layer: loose, level: 1 }] : []),
  ];

  function rowAt(index: number): GridRow | undefined {
    const row = rows[index];
    if (!row) return undefined;
    const { layer, level, expanded } = row;
    const setOpen = (open: boolean) => setByHand(new Map(byHand).set(layer.name, open));
    const label =
      layer === whole
        ? "Whole step"
        : layer.name.slice(layer.parent.length).replace(/^\//, "") || NO_LAYER;
    const name = (
      <span class="clipped" title={layer.name}>
        {label}
      </span>
    );
    return {
      cells: [name, ...columns.map((column) => column.cell(layer))],
      level,
      expanded,
      strong: layer === whole || expanded,
      selected: layer === chosen,
      toggle: expanded === undefined ? undefined : () => setOpen(!expanded),
      activate: () => {
        selectedLayer.value = layer === whole ? "" : layer.name || NONE;
        // The layers around it stay open when the selection moves on.
        const around = rows.filter((each) => each.expanded).map((each) => each.layer.name);
        const open = search.value ? [] : expanded === undefined ? around : [...around, layer.name];
        setByHand(new Map([...byHand, ...open.map((each) => [each, true] as const)]));
      },
    };
  }

  if (layers.length === 0 && !loose) return <Notice title="No layer holds an op that matches" />;
  const place = rows.findIndex((row) => row.layer === chosen);
  return (
    <>
      <Grid
        label="Layers"
        isTree
        columns={[NAME_COLUMN, ...columns]}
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
      {chosen ? (
        <LayerOps
          name={chosen.name}
          onClose={() => {
            selectedLayer.value = "";
            setDismissed(layerOfSelectedOp.value);
          }}
        />
      ) : (
        <p class="status-line muted">
          {layers.length === 0
            ? "No op of this snapshot has a name scope. Keras layers and tf.name_scope give them one."
            : "Pick a layer to see its forward ops beside their backward ops."}
          {whole.cost.self === null && " No profile was logged, so the phases count ops."}
        </p>
      )}
    </>
  );
}

/** Layers without a value come last in either direction. */
function comparer({ key, descending }: Sort, columns: LayerColumn[]) {
  const sign = descending ? -1 : 1;
  const value = columns.find((column) => column.key === key)?.value;
  return (a: Layer, b: Layer) => {
    if (!value) return sign * a.name.localeCompare(b.name, "en", { numeric: true });
    const [first, second] = [value(a), value(b)];
    if (first === null || second === null) return Number(first === null) - Number(second === null);
    return sign * (first - second);
  };
}
