// A sample's histogram, under the density that it should have.
import { chart, pathThrough } from "./chart.js";
import { svg } from "./dom.js";
import { binned } from "./expected.js";
import { number, percent } from "./format.js";

const POINTS_PER_BIN = 5; // of the curve

const isExact = (cell) => cell.low === cell.high;

// The cells' ends, with `spare` of `count` bins beyond each. A uniform thus fills whole bins.
function rangeOf(cells, count, spare) {
  const low = cells.reduce((least, cell) => Math.min(least, cell.low), Infinity);
  const high = cells.reduce((most, cell) => Math.max(most, cell.high), -Infinity);
  const size = Math.max(-low, high);
  const margin = low === high ? size || 1 : ((high - low) * spare) / (count - 2 * spare);
  // Any narrower, and the steps between f32 values would show as gaps.
  const wide = Math.max(margin, size * 1e-5 - (high - low), 1e-300);
  return [low - wide, high + wide];
}

// Both are distributions, as in expected.js.
export function histogram(sample, expected) {
  const spread = expected.filter((cell) => !isExact(cell));
  const count = 2 * Math.min(Math.max(Math.round(Math.sqrt(sample.length) / 2), 12), 36) + 1;
  const range = rangeOf(sample.concat(expected), count, spread.length ? 1 : 1.5);
  const at = (bin) => range[0] + ((range[1] - range[0]) * bin) / count;

  const bars = binned(sample, range, count);
  const totals = binned(expected, range, count);
  const spikes = binned(expected.filter(isExact), range, count);
  const curve = binned(spread, range, count * POINTS_PER_BIN).map((s) => s * POINTS_PER_BIN);

  // A spike, such as a sparse matrix's zeros, is cut short where it would flatten the curve.
  const peak = Math.max(...binned(spread, range, count), ...bars.filter((_, i) => !spikes[i]));
  const top = Math.min(1.08 * Math.max(...bars, ...totals), 2 * peak || 1, 1);
  const digits = 3 + Math.log10(Math.max(-range[0], range[1]) / (range[1] - range[0]));

  const marks = (x, y) => {
    const height = (share) => y(Math.min(share, top));
    const bar = (share, i) => {
      const [left, right] = [x(at(i)) + 0.5, x(at(i + 1)) - 0.5];
      const d = `M${left},${y(0)}V${height(share)}H${right}V${y(0)}`;
      return svg("path", { class: "bar", d }, svg("title", {}, percent(share)));
    };
    const spike = (share, i) => {
      const [cx, cy] = [x(at(i + 0.5)), height(totals[i])];
      const label = svg("text", { class: "cut", x: cx + 9, y: cy + 4 }, `↑ ${percent(bars[i])}`);
      const ring = svg("circle", { class: "expected", cx, cy, r: 3.5 });
      return share ? [ring, ...(bars[i] > top * 1.001 ? [label] : [])] : [];
    };
    const line = pathThrough(curve.map((s, i) => [x(at((i + 0.5) / POINTS_PER_BIN)), height(s)]));
    const density = spread.length ? [svg("path", { class: "expected", d: line })] : [];
    return [...bars.map(bar), ...density, ...spikes.flatMap(spike)];
  };
  return chart(
    "Histogram of the sample, with the expected density",
    { range, label: (value) => number(value, Math.ceil(digits)) },
    { range: [0, top], label: percent },
    marks,
  );
}
