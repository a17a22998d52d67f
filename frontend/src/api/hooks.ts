import { useEffect, useState } from "preact/hooks";
import { opened, snapshotParams } from "../state/app";
import { fetchJson, type Params, type Progress, routeUrl } from "./client";

export interface Remote<T> {
  /** While `loading`, this is still the answer to the previous request. */
  data?: T;
  error?: string;
  progress?: Progress;
  loading: boolean;
}

/** Fetches again whenever the parameters or `version` change. A null route fetches nothing. */
export function useData<T>(route: string | null, params: Params = {}, version = 0): Remote<T> {
  const url = route === null ? null : routeUrl(route, params);
  const key = `${version} ${url}`;
  const [state, setState] = useState<Omit<Remote<T>, "loading"> & { answered?: string }>({});

  useEffect(() => {
    if (url === null) return setState({});
    const controller = new AbortController();
    const update: typeof setState = (next) => {
      if (!controller.signal.aborted) setState(next);
    };
    fetchJson<T>(url, controller.signal, (progress) =>
      update((old) => ({ ...old, progress })),
    ).then(
      (data) => update({ data, answered: key }),
      (error: Error) => update({ error: error.message, answered: key }),
    );
    return () => controller.abort();
  }, [url, key]);

  if (url === null) return { loading: false };
  const loading = state.answered !== key;
  return {
    data: state.data,
    error: loading ? undefined : state.error,
    progress: state.progress,
    loading,
  };
}

/** `useData` for the open snapshot and step. It follows the reload button. */
export function useSnapshotData<T>(route: string | null, params: Params = {}): Remote<T> {
  return useData<T>(route, { ...snapshotParams.value, ...params }, opened.value?.revision);
}
