/** The size of a device's memory, as a user types it. */

const MIB_IN: Record<string, number> = { m: 1, g: 2 ** 10, t: 2 ** 20 };
const MOST_MIB = 100 * 2 ** 20;

/** In MiB, or null for what is no size. A GPU that is sold as "24 GB" has 24 GiB. */
export function parseMib(text: string): number | null {
  const plain = text.replace(/(?<=[1-9]\d*),(?=\d{3}(?!\d))/g, "").replace(",", ".");
  const [, number, unit = "g"] =
    /^\s*(\d+\.?\d*|\.\d+)\s*(?:([mgt])(?:i?b?))?\s*$/i.exec(plain) ?? [];
  const mib = Number(number) * (MIB_IN[unit.toLowerCase()] ?? 0);
  return mib > 0 && mib <= MOST_MIB ? Math.max(1, Math.round(mib)) : null;
}
