// What the charts share: scales, axes, and being drawn at the size that they are shown.
import { html, svg } from "./dom.js";

const MARGIN = { left: 46, right: 12, top: 14, bottom: 24 };

const scale = ([from, to], start, end) => (value) =>
  start + ((value - from) / (to - from)) * (end - start);

// About `wanted` round numbers within a range, at least `leastStep` apart.
export function ticks([from, to], wanted, leastStep = 0) {
  const rough = Math.max((to - from) / wanted, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

// A path through points, with a gap for each that is false.
export const pathThrough = (points) =>
  points.map((point, i) => (point ? `${points[i - 1] ? "L" : "M"}${point}` : "")).join("");

function axes(x, y, xAxis, yAxis, width, height) {
  const level = (value) => [
    svg("path", { class: "grid", d: `M${MARGIN.left},${y(value)}H${width - MARGIN.right}` }),
    svg("text", { class: "level", x: MARGIN.left - 7, y: y(value) }, yAxis.label(value)),
  ];
  const place = (value) => svg("text", { x: x(value), y: height - 6 }, xAxis.label(value));
  const levels = ticks(yAxis.range, 4, yAxis.leastStep).flatMap(level);
  return [...levels, ...ticks(xAxis.range, width / 90, xAxis.leastStep).map(place)];
}

// An axis is {range, label, leastStep}. `marks` gets the two scales, and returns SVG elements.
export function chart(description, xAxis, yAxis, marks) {
  const frame = html("div", { class: "chart", role: "img", "aria-label": description });
  const observer = new ResizeObserver(() => {
    if (!frame.isConnected) return observer.disconnect();
    const { clientWidth: width, clientHeight: height } = frame;
    if (!width) return;
    const x = scale(xAxis.range, MARGIN.left, width - MARGIN.right);
    const y = scale(yAxis.range, height - MARGIN.bottom, MARGIN.top);
    frame.replaceChildren(svg("svg", {}, axes(x, y, xAxis, yAxis, width, height), marks(x, y)));
  });
  observer.observe(frame);
  return frame;
}
