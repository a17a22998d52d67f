/** The drawing as a file. */
import { fetchJson, routeUrl } from "../../api/client";
import { download } from "../../components/download";
import { themeColor } from "../../state/theme";
import type { Drawing } from "./useGraph";

const MARGIN = 16;
const SHAPE_STYLES = [
  "fill",
  "fill-opacity",
  "stroke",
  "stroke-width",
  "stroke-opacity",
  "stroke-dasharray",
];
const STYLES: Record<string, string[]> = {
  g: ["opacity"],
  rect: SHAPE_STYLES,
  path: SHAPE_STYLES,
  text: ["fill", "font-size", "font-weight", "font-style", "text-anchor"],
};
const PAGE_ONLY = /^(class|style|id|role|aria-.*|data-.*)$/;
const NOT_XML = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

function save(text: string, type: string, run: unknown, part: string, extension: string): void {
  const name = `${run}-${part}`.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-/, "");
  download(text, `graph-${name.slice(0, 100)}.${extension}`, type);
}

/** A file has no style sheet, so each element takes its look along as attributes. */
export function saveSvg(drawing: Drawing, svg: SVGSVGElement): void {
  const content = svg.firstElementChild as Element;
  const copy = content.cloneNode(true) as Element;
  const copies = copy.querySelectorAll("*");
  content.querySelectorAll("*").forEach((original, index) => {
    const element = copies[index] as Element;
    const style = getComputedStyle(original);
    for (const name of element.getAttributeNames()) {
      if (PAGE_ONLY.test(name)) element.removeAttribute(name);
    }
    for (const name of STYLES[original.tagName] ?? []) {
      element.setAttribute(name, style.getPropertyValue(name));
    }
  });
  copy.setAttribute("transform", `translate(${MARGIN},${MARGIN})`);

  const make = (tag: string, attributes: Record<string, string | number>) => {
    const element = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
    return element;
  };
  const width = Math.ceil(drawing.scene.width + 2 * MARGIN);
  const height = Math.ceil(drawing.scene.height + 2 * MARGIN);
  const file = make("svg", {
    width,
    height,
    viewBox: `0 0 ${width} ${height}`,
    "font-family": themeColor("--font"),
  });
  file.append(make("rect", { width, height, fill: themeColor("--background") }), copy);
  const text = new XMLSerializer().serializeToString(file).replace(NOT_XML, "\ufffd");
  save(text, "image/svg+xml", drawing.params.run, drawing.data.scope, "svg");
}

export async function saveDot(drawing: Drawing, everyOp: boolean): Promise<void> {
  const ids = drawing.scene.boxes.filter((placed) => placed.open).map((placed) => placed.box.id);
  const params = { ...drawing.params, open: everyOp ? null : JSON.stringify(ids) };
  const { dot } = await fetchJson<{ dot: string }>(routeUrl("graph_dot", params));
  save(dot, "text/vnd.graphviz", drawing.params.run, everyOp ? "ops" : drawing.data.scope, "dot");
}
