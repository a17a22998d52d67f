/** State that lives in TensorBoard's URL, as `p.opgraph.<key>` entries of its hash. */
import { batch, type Signal, signal } from "@preact/signals";

const PREFIX = "p.opgraph.";
const params = new Map<string, { value: Signal<string>; fallback: string }>();

function entries(): string[] {
  return parent.location.hash.slice(1).split("&");
}

function read(key: string): string | null {
  return new URLSearchParams(entries().join("&")).get(PREFIX + key);
}

/** Half a surrogate pair, as in a file name that is not UTF-8, cannot be put in a URL. */
function encode(text: string): string {
  return encodeURIComponent(text.replace(/\p{Surrogate}/gu, "\ufffd"));
}

/** Leaves the entries of TensorBoard and of other plugins exactly as they are. */
function write(): void {
  const others = entries().filter((entry) => entry && !entry.startsWith(PREFIX));
  const ours = [...params]
    .filter(([, { value, fallback }]) => value.peek() !== fallback)
    .map(([key, { value }]) => `${PREFIX}${key}=${encode(value.peek())}`);
  const url = new URL(parent.location.href);
  url.hash = [...others, ...ours].join("&");
  if (url.href !== parent.location.href) parent.history.replaceState(parent.history.state, "", url);
}

/** Puts every entry back to its fallback, except those whose key `keep` accepts. */
export function resetHashParams(keep: (key: string) => boolean): void {
  for (const [key, { value, fallback }] of params) {
    if (!keep(key)) value.value = fallback;
  }
}

/** Follows a link that is pasted over the open page, which changes the hash and loads nothing. */
export function followHash(): void {
  parent.addEventListener("hashchange", () => {
    if (!entries().some((entry) => entry.startsWith(PREFIX))) return write();
    batch(() => {
      for (const [key, { value, fallback }] of params) value.value = read(key) ?? fallback;
    });
  });
}

let pendingWrite = 0;

/** A signal that is kept in the URL unless it equals `fallback`. Call it at module level. */
export function hashParam(key: string, fallback = ""): Signal<string> {
  const value = signal(read(key) ?? fallback);
  params.set(key, { value, fallback });
  value.subscribe(() => {
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(write);
  });
  return value;
}
