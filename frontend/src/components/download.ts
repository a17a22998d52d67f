/** Saves a URL as a file. Without a name, the server's is used. */
export function download(url: string, fileName = ""): void {
  const link = document.createElement("a");
  link.href = url;
  link.download = fileName;
  link.click();
}
