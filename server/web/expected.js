// What the values in a box should look like, worked out from the plan alone.
//
// A distribution is a list of cells {low, high, share}, each of which spreads its share evenly.
// A cell whose ends are equal is one exact value.
import { overlap, sizeOf } from "./sample.js";

const CELLS = 1024;
const REACH = 5; // standard deviations: what lies beyond is too rare to show in a sample

function normal({ mean, std, low = -Infinity, high = Infinity }) {
  if (std === 0) return { from: 0, to: 1, value: () => Math.min(Math.max(mean, low), high) };
  const [first, last] = [low, high].map((end) => (end - mean) / std);
  // A window may lie far out in a tail, so the reach counts from its likeliest point.
  const reach = Math.hypot(Math.min(Math.max(0, first), last), REACH);
  return {
    from: Math.max(first, -reach),
    to: Math.min(last, reach),
    value: (z) => mean + std * z,
    weight: (z) => Math.exp((-z * z) / 2),
  };
}

// An element is one coordinate of a random unit vector in n dimensions: the sine of a latitude.
function orthogonal({ gain, view: [, rows, , columns] }) {
  const n = Math.max(rows, columns);
  const reach = Math.min(REACH / Math.sqrt(n), Math.PI / 2);
  return {
    from: -reach,
    to: reach,
    value: (angle) => Math.abs(gain) * Math.sin(angle),
    weight: (angle) => Math.cos(angle) ** (n - 2),
  };
}

// Each is a rising `value` of a variable that runs `from` `to`, with a density of any scale.
const CURVES = {
  uniform: ({ low, high }) => ({ from: low, to: high, value: (t) => t }),
  normal,
  truncated_normal: normal,
  log_uniform: ({ low, high, inverse_softplus }) => ({
    from: Math.log(low),
    to: Math.log(high),
    value: inverse_softplus ? (t) => Math.log(Math.expm1(Math.exp(t))) : Math.exp,
  }),
  orthogonal,
};

const exactly = (value, share) => ({ low: value, high: value, share });

function curveCells({ from, to, value, weight = () => 1 }, share) {
  const at = (i) => from + ((to - from) * i) / CELLS;
  const weights = Array.from({ length: CELLS }, (_, i) => weight(at(i + 0.5)));
  const scale = share / weights.reduce((sum, each) => sum + each);
  return weights.map((w, i) => ({ low: value(at(i)), high: value(at(i + 1)), share: w * scale }));
}

function cellsOf({ init, box }, share) {
  if (init.type === "constant") return [exactly(Number(init.value), share)];
  if (init.type === "sparse") {
    const rows = init.exact ? box[0][1] - box[0][0] : 2 ** 32;
    const zeros = Math.ceil(init.sparsity * rows) / rows;
    return [exactly(0, share * zeros), ...cellsOf({ init: init.init }, share * (1 - zeros))];
  }
  if (init.type === "orthogonal" && init.view[1] * init.view[3] === 1)
    return [exactly(-init.gain, share / 2), exactly(init.gain, share / 2)];
  return curveCells(CURVES[init.type](init), share);
}

// These give an element by its row-major position in their region, which may be above 2^53.
const LITERALS = {
  data: ({ values }, position) => Number(values[position]),
  diagonal({ gain, view }, position) {
    const [, rows, blocks, columns] = view.map(BigInt);
    return (position / (blocks * columns)) % rows === position % columns ? gain : 0;
  },
};

const positionIn = (box, index) =>
  box.reduce((sum, [start, stop], i) => sum * BigInt(stop - start) + BigInt(index[i] - start), 0n);

function* indicesOf(box) {
  const index = box.map(([start]) => start);
  for (let left = sizeOf(box); left > 0; left--) {
    yield index;
    for (let axis = box.length - 1; axis >= 0 && ++index[axis] === box[axis][1]; axis--)
      index[axis] = box[axis][0];
  }
}

// The mixture of the regions, each weighted by how many of the box's elements it sets.
export function expectedIn(regions, box) {
  const near = regions.filter((region) => overlap(region.box, box));
  const each = 1 / sizeOf(box);
  const shares = new Map();
  const literals = [];
  for (const index of indicesOf(box)) {
    const holds = ([start, stop], axis) => start <= index[axis] && index[axis] < stop;
    const region = near.findLast((candidate) => candidate.box.every(holds));
    const literal = LITERALS[region.init.type];
    if (literal) literals.push(exactly(literal(region.init, positionIn(region.box, index)), each));
    else shares.set(region, (shares.get(region) ?? 0) + each);
  }
  const drawn = [...shares].flatMap(([region, share]) => cellsOf(region, share));
  return drawn.concat(literals).filter((cell) => cell.share > 0);
}

// The distribution of those values that are finite. A plan's "inf" and "-inf" are NaN here.
export function finitePart(cells) {
  const finite = cells.filter((cell) => Number.isFinite(cell.low));
  const total = finite.reduce((sum, cell) => sum + cell.share, 0);
  return finite.map((cell) => ({ ...cell, share: cell.share / total }));
}

export const observed = (values) => Array.from(values, (x) => exactly(x, 1 / values.length));

export function momentsOf(cells) {
  // Measured from a cell, so that a constant's deviation comes out as exactly 0.
  const origin = cells[0].low;
  const middle = ({ low, high }) => (low - origin + (high - origin)) / 2;
  const average = (f) => cells.reduce((sum, cell) => sum + cell.share * f(cell), 0);
  const mean = average(middle);
  const variance = average((cell) => (middle(cell) - mean) ** 2 + (cell.high - cell.low) ** 2 / 12);
  return { mean: origin + mean, std: Math.sqrt(variance) };
}

// The shares in `count` equal bins of a range that holds every cell.
export function binned(cells, [from, to], count) {
  const bins = new Array(count).fill(0);
  const place = (x) => Math.min(((x - from) / (to - from)) * count, count - 1e-9);
  for (const { low, high, share } of cells) {
    const [start, end] = [place(low), place(high)];
    if (start >= end) bins[Math.floor(start)] += share;
    else
      for (let i = Math.floor(start); i < end; i++)
        bins[i] += (share * (Math.min(end, i + 1) - Math.max(start, i))) / (end - start);
  }
  return bins;
}
