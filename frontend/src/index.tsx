import "./styles/theme.css";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/data.css";
import { render as mount } from "preact";
import { fetchJson, routeUrl } from "./api/client";
import { App } from "./shell/App";
import { reloads } from "./state/app";
import { followHash } from "./state/hash";
import { borrowHostFonts, followHostTheme } from "./state/theme";

/** TensorBoard calls this in the plugin's iframe. */
export function render(): void {
  document.title = "Op Graph";
  document.documentElement.lang = "en";
  if (frameElement) Object.assign(frameElement, { title: "Op Graph", reload });
  followHostTheme();
  borrowHostFonts();
  followHash();

  const styles = document.createElement("link");
  styles.rel = "stylesheet";
  styles.href = routeUrl("index.css");
  styles.onload = styles.onerror = () => mount(<App />, document.body);
  document.head.append(styles);
}

/** TensorBoard's reload button calls this. */
async function reload(): Promise<void> {
  // If the server is gone, the requests that follow will say so.
  await fetchJson(routeUrl("refresh")).catch(() => {});
  reloads.value++;
}
