// Figures as people read them. A figure that there is none of is NaN, and shows as a dash.

const NONE = "–";

function scaled(value, step, units) {
  if (!Number.isFinite(value)) return NONE;
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; ++unit) value /= step;
  return `${Number(value.toPrecision(3))}${units[unit]}`;
}

export const count = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
export const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
export const rate = (value) => (Number.isFinite(value) ? `${bytes(value)}/s` : NONE);
export const delay = (seconds) => scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]);
export const percent = (ratio) => (Number.isFinite(ratio) ? `${Math.round(100 * ratio)}%` : NONE);
export const hitRatio = (figures) => figures.lookup_hits / figures.lookup_keys;
export const sum = (list, field) => list.reduce((total, item) => total + (field ? item[field] : item), 0);

export function span(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${Math.round(seconds / (24 * 3600))} days`;
}

/** In seconds. The buckets are those of Latency in stats.h. */
export function quantile({ buckets }, fraction) {
  let rank = fraction * sum(buckets);
  for (const [i, calls] of buckets.entries()) {
    if (calls > 0 && rank <= calls) {
      const high = 4e-6 * 2 ** i;
      const low = i === 0 ? 0 : high / 2;
      return low + ((high - low) * rank) / calls;
    }
    rank -= calls;
  }
  return NaN;
}
