/** The filters of the Ops view. Other views lead to ops through them, and Export follows them. */
import { batch, computed } from "@preact/signals";
import type { Params } from "../api/client";
import { opened, search, searchParams, view } from "./app";
import { hashParam } from "./hash";
import { parseSort } from "./sort";

/** As a filter's value: the ops that have no layer, or no device. */
export const NONE = "(none)";

export const filters = {
  phase: hashParam("ops.phase"),
  type: hashParam("ops.type"),
  device: hashParam("ops.device"),
  requested_device: hashParam("ops.requested"),
  layer: hashParam("ops.layer"),
  own_layer: hashParam("ops.own"),
  finding: hashParam("ops.finding"),
};
export type FilterKey = keyof typeof filters;
const FILTER_KEYS = Object.keys(filters) as FilterKey[];

export const plumbing = hashParam("ops.plumbing", "hide");
/** Whoever asks for a type, or for the ops behind a finding, wants to see them all. */
export const plumbingIsForced = computed(() => !!(filters.type.value || filters.finding.value));

/** Empty for the default, which is by self time where there is timing. */
export const sortChoice = hashParam("ops.sort");
export const GRAPH_ORDER = "graph";

export const sort = computed(() => {
  const choice = sortChoice.value || (opened.value?.steps.length ? "-self" : GRAPH_ORDER);
  return choice === GRAPH_ORDER ? null : parseSort(choice);
});

export const filterParams = computed<Params>(() => {
  const params: Params = {
    ...searchParams.value,
    plumbing: plumbingIsForced.value ? "show" : plumbing.value,
    sort: sort.value?.key,
    order: sort.value?.descending ? "desc" : null,
  };
  for (const key of FILTER_KEYS) {
    const { value } = filters[key];
    if (value) params[key] = value === NONE ? "" : value;
  }
  return params;
});

/** Opens the Ops view with only these filters. An empty value stands for NONE. */
export function showOps(wanted: Partial<Record<FilterKey, string>>, keepSearch = false): void {
  batch(() => {
    for (const key of FILTER_KEYS) filters[key].value = key in wanted ? wanted[key] || NONE : "";
    if (!keepSearch) search.value = "";
    view.value = "ops";
  });
}
