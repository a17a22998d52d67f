/** The browser reads the URL some time after the click. */
const KEEP_FILE_MS = 60_000;

/** Saves it from the page itself, because Colab's proxy does not carry a download link. */
export function download(content: string | Blob, fileName: string, type = ""): void {
  const url = URL.createObjectURL(new Blob([content], { type }));
  const link = document.createElement("a");
  link.href = url;
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(url), KEEP_FILE_MS);
}
