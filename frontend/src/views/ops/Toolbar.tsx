import { batch } from "@preact/signals";
import { type Cost, PHASES } from "../../api/types";
import { ColumnMenu } from "../../components/ColumnMenu";
import { Icon } from "../../components/Icon";
import { PhaseLabel } from "../../components/Phase";
import { Segmented } from "../../components/Segmented";
import { Select } from "../../components/Select";
import { formatCount, formatTime } from "../../format";
import { opened } from "../../state/app";
import { deviceLabel } from "../../state/devices";
import { type FilterKey, filters, NONE } from "../../state/opFilter";
import { columnChoice, groupBy, setOpenGroups, shownColumnKeys } from "./state";
import type { Choices, Page } from "./types";

const ALWAYS_OFFERED = ["forward", "backward", "optimizer"];
const GROUPINGS = [
  { value: "", label: "None" },
  { value: "type", label: "Type" },
  { value: "layer", label: "Layer" },
  { value: "span", label: "Span" },
];

const setFilter = (key: FilterKey) => (value: string) => {
  filters[key].value = value;
};

export function Toolbar({ choices, page }: { choices: Choices; page?: Page }) {
  const all = { value: "", label: "All" };
  const isOffered = (column: string) =>
    !column || choices.columns.some(({ key }) => key === column);
  const devices = opened.value?.devices ?? [];
  return (
    <div class="toolbar ops-toolbar">
      <PhaseChoice page={page} />
      <div class="ops-controls">
        <Select
          label="Type"
          value={filters.type.value}
          options={[all, ...choices.types.map((type) => ({ value: type, label: type }))]}
          onChange={setFilter("type")}
        />
        <Select
          label="Device"
          value={filters.device.value}
          options={[
            all,
            ...devices.map((device) => ({ value: device, label: deviceLabel(device) })),
            { value: NONE, label: "Not logged" },
          ]}
          onChange={setFilter("device")}
        />
        <Select
          label="Group by"
          value={groupBy.value}
          options={GROUPINGS.filter(({ value }) => value === groupBy.value || isOffered(value))}
          onChange={(column) =>
            batch(() => {
              groupBy.value = column;
              setOpenGroups([]);
            })
          }
        />
        <ColumnMenu columns={choices.columns} shown={shownColumnKeys.value} choice={columnChoice} />
      </div>
      <Chips />
    </div>
  );
}

function PhaseChoice({ page }: { page?: Page }) {
  const figures = (cost?: Cost) => (
    <small class="muted">
      {formatCount(cost?.op_count)}
      {cost?.self != null && ` · ${formatTime(cost.self)}`}
    </small>
  );
  const phases = PHASES.filter(
    (phase) =>
      ALWAYS_OFFERED.includes(phase) ||
      phase === filters.phase.value ||
      page?.phases[phase].op_count,
  );
  return (
    <Segmented
      label="Phase"
      value={filters.phase.value}
      onChange={setFilter("phase")}
      options={[
        {
          value: "",
          label: (
            <>
              <span>All</span> {figures(page?.all)}
            </>
          ),
        },
        ...phases.map((phase) => ({
          value: phase,
          label: (
            <>
              <PhaseLabel phase={phase} /> {figures(page?.phases[phase])}
            </>
          ),
        })),
      ]}
    />
  );
}

/** The filters that other views set, and that have no control of their own. */
function Chips() {
  const { layer, own_layer, requested_device, finding } = filters;
  const message = opened.value?.findings[Number(finding.value)]?.message;
  const chips = [
    { filter: layer, text: `Inside layer: ${layer.value}` },
    { filter: own_layer, text: `Layer: ${own_layer.value}` },
    { filter: requested_device, text: `Requested device: ${requested_device.value}` },
    { filter: finding, text: `Finding: ${message ?? finding.value}` },
  ].filter(({ filter }) => filter.value);
  if (chips.length === 0) return null;
  return (
    <div class="chips">
      {chips.map(({ filter, text }) => (
        <button
          key={text}
          type="button"
          class="chip"
          title={text}
          aria-label={`Remove the filter ${text}`}
          onClick={() => {
            filter.value = "";
          }}
        >
          <span class="clipped">{text}</span>
          <Icon name="close" />
        </button>
      ))}
    </div>
  );
}
