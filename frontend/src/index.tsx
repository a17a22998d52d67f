import "./styles/theme.css";
import { render as mount } from "preact";
import { followHostTheme } from "./state/theme";
import { VIEWS } from "./views/registry";

/** TensorBoard calls this in the plugin's iframe. */
export function render(): void {
  followHostTheme();
  const View = VIEWS[0].component;
  mount(<View />, document.body);
}
