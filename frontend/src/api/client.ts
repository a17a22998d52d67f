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

const isJson = (response: Response) => response.headers.get("Content-Type")?.includes("json");
const notData = ({ status, statusText }: Response) =>
  new Error(`The server answered ${status} ${statusText}, not data.`);

async function request(url: string, signal?: AbortSignal): Promise<Response> {
  const response = await fetch(url, { signal }).catch(() => {
    throw new Error("TensorBoard does not answer. Is it still running?");
  });
  if (response.ok) return response;
  throw isJson(response) ? new Error((await response.json()).error) : notData(response);
}

/** A file, under the name that the server gives it. */
export async function fetchFile(url: string): Promise<File> {
  const response = await request(url);
  const name = response.headers.get("Content-Disposition")?.match(/filename="(.+)"/)?.[1];
  if (!name) throw notData(response);
  return new File([await response.blob()], name);
}

/** Asks again for as long as the server answers 202, which means that it is still loading. */
export async function fetchJson<T>(
  url: string,
  signal?: AbortSignal,
  onProgress?: (progress: Progress) => void,
): Promise<T> {
  for (;;) {
    const response = await request(url, signal);
    if (!isJson(response)) throw notData(response);
    const body = await response.json();
    if (response.status !== 202) return body;
    onProgress?.(body);
  }
}
