import { signal } from "@preact/signals";

/** Read it where colours are drawn by hand, as on a canvas, so as to redraw on a change. */
export const dark = signal(false);

/** TensorBoard sends no message about its theme: it only sets a class on its body. */
export function followHostTheme(): void {
  const host = parent.document.body;
  const apply = () => {
    const isDark = host.classList.contains("dark-mode");
    document.documentElement.classList.toggle("dark", isDark);
    dark.value = isDark;
  };
  new MutationObserver(apply).observe(host, { attributeFilter: ["class"] });
  apply();
}

/** The current value of a variable of styles/theme.css, such as "--phase-forward". */
export function themeColor(variable: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(variable).trim();
}

/** An iframe inherits no fonts, so this one declares those that TensorBoard serves. */
export function borrowHostFonts(): void {
  // TensorBoard names them by absolute paths, which miss under a path prefix.
  const root = new URL("../../../", import.meta.url).href;
  const sheets = [...parent.document.styleSheets].filter((sheet) => sheet.href === null);
  const faces = sheets
    .flatMap((sheet) =>
      [...sheet.cssRules].map((rule) => (rule.type === CSSRule.FONT_FACE_RULE ? rule.cssText : "")),
    )
    .filter((text) => text.includes("font-roboto/"));
  const style = document.createElement("style");
  style.textContent = faces.join("\n").replaceAll(/url\("[^"]*(?=font-roboto\/)/g, `url("${root}`);
  document.head.append(style);
}
