/** State that lives in TensorBoard's URL, as `p.opgraph.<key>` entries of its hash. */
import { batch, type Signal, signal } from "@preact/signals";

const PREFIX = "p.opgraph.";
const params = new Map<string, { value: Signal<string>; fallback: string }>();
/** A change of one of these is a step that the browser's Back undoes. */
const PLACES = ["view", "op"];
let isNewPlace = false;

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
function write(mayPush = true): void {
  const others = entries().filter((entry) => entry && !entry.startsWith(PREFIX));
  const ours = [...params]
    .filter(([, { value, fallback }]) => value.peek() !== fallback)
    .map(([key, { value }]) => `${PREFIX}${key}=${encode(value.peek())}`);
  const url = new URL(parent.location.href);
  url.hash = [...others, ...ours].join("&");
  const hasMoved = PLACES.some(
    (key) => (read(key) ?? "") !== (params.get(key)?.value.peek() ?? ""),
  );
  const method = mayPush && (isNewPlace || hasMoved) ? "pushState" : "replaceState";
  isNewPlace = false;
  if (url.href !== parent.location.href) parent.history[method](parent.history.state, "", url);
}

/** Makes the changes under way a step in the history, whichever entries they are of. */
export function enterNewPlace(): void {
  isNewPlace = true;
}

/** Puts every entry back to its fallback, except those whose key `keep` accepts. */
export function resetHashParams(keep: (key: string) => boolean): void {
  for (const [key, { value, fallback }] of params) {
    if (!keep(key)) value.value = fallback;
  }
}

/** Follows Back, Forward and a pasted link, which change the hash and load nothing. */
export function followHash(): void {
  // Unlike hashchange, this comes with the new URL, before a write could undo it.
  parent.addEventListener("popstate", () => {
    // TensorBoard drops our entries when it changes tabs.
    if (!entries().some((entry) => entry.startsWith(PREFIX))) return write(false);
    batch(() => {
      for (const [key, { value, fallback }] of params) value.value = read(key) ?? fallback;
    });
  });
}

let pendingWrite: ReturnType<typeof setTimeout> | undefined;

/** A signal that is kept in the URL unless it equals `fallback`. Call it at module level. */
export function hashParam(key: string, fallback = ""): Signal<string> {
  const value = signal(read(key) ?? fallback);
  params.set(key, { value, fallback });
  value.subscribe(() => {
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(() => write());
  });
  return value;
}
