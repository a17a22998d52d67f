/** The browser reads the URL some time after the click. */
const KEEP_FILE_MS = 60_000;

/** Saves text as a file. */
export function download(text: string, fileName: string, type = ""): void {
  const url = URL.createObjectURL(new Blob([text], { type }));
  const link = document.createElement("a");
  link.href = url;
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(url), KEEP_FILE_MS);
}
