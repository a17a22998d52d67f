import { UNKNOWN } from "../format";
import { opened } from "./app";

/** Such as "GPU:0", with its host or task in front unless that is the local one. */
export function deviceLabel(name: string | null | undefined): string {
  return name ? (opened.value?.device_labels[name] ?? name) : UNKNOWN;
}
