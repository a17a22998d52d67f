import { useEffect, useState } from "preact/hooks";
import { fetchJson, type Params, type Progress, routeUrl } from "./client";

export interface Remote<T> {
  /** While `loading`, this is still the answer to the previous request. */
  data?: T;
  error?: string;
  progress?: Progress;
  loading: boolean;
  retry: () => void;
}

/** Fetches again whenever the parameters or `version` change. A null route fetches nothing. */
export function useData<T>(route: string | null, params: Params = {}, version = 0): Remote<T> {
  const url = route === null ? null : routeUrl(route, params);
  const [tries, setTries] = useState(0);
  const retry = () => setTries(tries + 1);
  const key = `${version} ${tries} ${url}`;
  const [state, setState] = useState<Omit<Remote<T>, "loading" | "retry"> & { answered?: string }>(
    {},
  );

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

  if (url === null) return { loading: false, retry };
  const loading = state.answered !== key;
  return {
    data: state.data,
    error: loading ? undefined : state.error,
    progress: state.progress,
    loading,
    retry,
  };
}
