import "./devices.css";
import { useSnapshotData } from "../../api/hooks";
import { PHASES } from "../../api/types";
import { PhaseStack, sizeOf } from "../../components/Bars";
import { Card } from "../../components/Card";
import { Collectives } from "../../components/Collectives";
import { Icon } from "../../components/Icon";
import { Loaded } from "../../components/Loaded";
import { link } from "../../components/link";
import { DeviceName, NO_LAYER, Path } from "../../components/Names";
import { NoOps, NotLogged } from "../../components/Notice";
import { PhaseLegend } from "../../components/Phase";
import { measureColumn, Table, type TableColumn } from "../../components/Table";
import { formatCount, formatTime, plural, UNKNOWN } from "../../format";
import { opened, search, searchParams, selectedOp, showLayer } from "../../state/app";
import { deviceLabel } from "../../state/devices";
import { NONE, showOps } from "../../state/opFilter";
import type { Devices } from "./types";

type Part = { data: Devices };
const NOT_LOGGED = "Not logged";

export function DevicesView() {
  const remote = useSnapshotData<Devices>("devices", searchParams.value);
  if (opened.value?.op_count === 0) return <NoOps />;
  return (
    <Loaded remote={remote}>
      {(data) => (
        <div class="cards devices" aria-busy={remote.loading}>
          {data.devices.some(({ name, cost }) => name && cost) ? (
            <>
              <DeviceCosts data={data} />
              <Collectives table={data.collectives} />
              <div class="card-row">
                <LayersByDevice data={data} />
                <Placement data={data} />
              </div>
              {(data.transfers.length > 0 || data.collectives.rows.length === 0) && (
                <Transfers data={data} />
              )}
            </>
          ) : (
            <>
              <div class="card">
                <NotLogged title="No real placement">
                  This log does not say where the ops ran.
                </NotLogged>
              </div>
              <Placement data={data} />
            </>
          )}
        </div>
      )}
    </Loaded>
  );
}

const isTimed = () => !!opened.value?.steps.length;
const firstOf = (shown: number, count: number) =>
  count > shown && `the first ${shown} of ${formatCount(count)}`;

function DeviceCosts({ data: { devices, device_columns } }: Part) {
  const timed = isTimed();
  const largest = Math.max(...devices.map(({ cost }) => (cost ? sizeOf(cost, timed) : 0)));
  const phases = PHASES.filter((phase) => devices.some(({ cost }) => cost?.phases[phase]));
  return (
    <Card title="Devices" note={<PhaseLegend phases={phases} />}>
      <Table
        label="Devices"
        rows={devices}
        columns={[
          {
            label: "Device",
            cell: ({ name }) =>
              link(name ? <DeviceName name={name} /> : NOT_LOGGED, () => showOps({ device: name })),
          },
          ...device_columns.filter(({ key }) => timed || key === "ops").map(measureColumn),
          {
            label: timed ? "Op time by phase" : "Ops by phase",
            class: "wide",
            cell: ({ cost }) =>
              cost && <PhaseStack phases={cost.phases} largest={largest} timed={timed} />,
          },
        ]}
      />
    </Card>
  );
}

function LayersByDevice({ data: { devices, layers, layer_count } }: Part) {
  type Row = Devices["layers"][number];
  const used = devices.filter(({ name }) => layers.some((layer) => layer.devices[name]));
  const perDevice = used.map(
    ({ name: device }): TableColumn<Row> => ({
      label: deviceLabel(device),
      help: device,
      class: "numeric",
      cell: ({ name: layer, devices }) => {
        const cost = devices[device];
        if (!cost) return null;
        const text = cost.self === null ? plural(cost.op_count, "op") : formatTime(cost.self);
        return link(text, () => showOps({ own_layer: layer, device }, true));
      },
    }),
  );
  const layerColumn: TableColumn<Row> = {
    label: "Layer",
    class: "wide",
    cell: ({ name }) => link(<Path name={name || NO_LAYER} />, () => showLayer(name || NONE)),
  };
  return (
    <Card
      title="Which layer ran where"
      class="layers-by-device"
      note={firstOf(layers.length, layer_count)}
    >
      <Table label="Layers by device" rows={layers} columns={[layerColumn, ...perDevice]} />
    </Card>
  );
}

function Placement({ data: { placements } }: Part) {
  const unrequested = opened.value?.has_graph ? "Any" : NOT_LOGGED;
  const elsewhere = (
    <span class="warning">
      <Icon name="warning" /> Elsewhere
    </span>
  );
  return (
    <Card title="Requested and real placement">
      <Table
        label="Placement"
        rows={placements}
        columns={[
          {
            label: "Requested",
            cell: ({ requested }) => (requested ? <DeviceName name={requested} /> : unrequested),
          },
          {
            label: "Ran on",
            cell: ({ device }) => (device ? <DeviceName name={device} /> : NOT_LOGGED),
          },
          {
            label: "Outcome",
            cell: ({ as_requested }) =>
              as_requested === null ? UNKNOWN : as_requested ? "As requested" : elsewhere,
          },
          {
            label: "Ops",
            class: "numeric",
            cell: ({ requested, device, op_count }) =>
              link(plural(op_count, "op"), () =>
                showOps({ requested_device: requested, device }, true),
              ),
          },
        ]}
      />
    </Card>
  );
}

function Transfers({ data: { transfers, transfer_count, transfer_columns } }: Part) {
  const [first, ...others] = transfer_columns;
  const select = (name: string) => () => {
    selectedOp.value = name;
  };
  return (
    <Card title="Transfers" note={firstOf(transfers.length, transfer_count)}>
      {transfers.length === 0 ? (
        <p class="muted">
          {search.value
            ? "No transfer matches the search."
            : "The log shows no transfer between devices."}
        </p>
      ) : (
        <Table<Devices["transfers"][number]>
          label="Transfers"
          rows={transfers}
          columns={[
            {
              label: first?.label ?? "",
              class: "wide",
              cell: ({ label, op }) => {
                const name = <Path name={label ?? UNKNOWN} />;
                return op ? link(name, select(op)) : name;
              },
            },
            ...others.map(measureColumn),
          ]}
        />
      )}
    </Card>
  );
}
