/** Requests to the plugin's routes, which lie beside this script under any path prefix. */

/** A parameter that is null or undefined is left out; a list repeats it. */
export type Params = Record<string, string | string[] | number | boolean | null | undefined>;

export interface Progress {
  stage: string;
  fraction: number | null;
}

export function routeUrl(route: string, params: Params = {}): string {
  const url = new URL(route, import.meta.url);
  for (const [key, value] of Object.entries(params)) {
    if (value == null) continue;
    for (const each of [value].flat()) {
      url.searchParams.append(key, String(typeof each === "boolean" ? Number(each) : each));
    }
  }
  return url.href;
}

/** Asks again for as long as the server answers 202, which means that it is still loading. */
export async function fetchJson<T>(
  url: string,
  signal?: AbortSignal,
  onProgress?: (progress: Progress) => void,
): Promise<T> {
  for (;;) {
    const response = await fetch(url, { signal }).catch(() => {
      throw new Error("TensorBoard does not answer. Is it still running?");
    });
    if (!response.headers.get("Content-Type")?.includes("json")) {
      throw new Error(`The server answered ${response.status} ${response.statusText}, not data.`);
    }
    const body = await response.json();
    if (!response.ok) throw new Error(body.error);
    if (response.status !== 202) return body;
    onProgress?.(body);
  }
}
