import { opened, snapshotParams } from "../state/app";
import type { Params } from "./client";
import { type Remote, useData } from "./useData";

export { type Remote, useData };

/** `useData` for the open snapshot and step. It follows the reload button. */
export function useSnapshotData<T>(route: string | null, params: Params = {}): Remote<T> {
  return useData<T>(route, { ...snapshotParams.value, ...params }, opened.value?.revision);
}
