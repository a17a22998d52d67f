/** Where the user was in a view, kept while they look at another. It is too fine for the URL. */
import { opened } from "./app";

const places = new Map<string, object>();
let snapshot = "";

/** The same object for as long as the snapshot stays open. Change it in place. */
export function keptPlace<T extends object>(key: string, fresh: T): T {
  const current = JSON.stringify([opened.peek()?.run, opened.peek()?.name]);
  if (current !== snapshot) places.clear();
  snapshot = current;
  if (!places.has(key)) places.set(key, fresh);
  return places.get(key) as T;
}
