// The probe's panel: two variants of the layout, side by side.
import { Latest } from "./api.js";
import { depthCharts } from "./depth.js";
import { button, byId, html, notice } from "./dom.js";
import { details, verdict } from "./report.js";
import { AS_WRITTEN, CALIBRATED, CONTRAST, probe, VARIANTS } from "./variants.js";

// Anything larger may take minutes and gigabytes, so it is probed only on request.
const MOST_UNASKED_WEIGHTS = 1 << 24;
const MOST_UNASKED_BATCH_VALUES = 1 << 20;

const [obstacle, comparison, charts] = ["obstacle", "comparison", "depth"].map(byId);
const [mode, batchSize, calibrate] = ["mode", "batch-size", "calibrate"].map(byId);
let current;
let adopt;

const sides = [AS_WRITTEN, CONTRAST].map((variant, i) => {
  const root = comparison.querySelectorAll(".side")[i];
  const [menu, status, body] = ["select", "[role=status]", ".body"].map((selector) =>
    root.querySelector(selector),
  );
  menu.append(...VARIANTS.map((name) => html("option", {}, name)));
  menu.value = variant;
  return { style: root.dataset.style, menu, status, body, job: new Latest() };
});

function block(...why) {
  for (const side of sides) side.job.cancel();
  obstacle.replaceChildren(notice(...why));
  comparison.hidden = calibrate.disabled = true;
}

// Once for both sides, so that the axes do not jump.
function drawCharts() {
  if (sides.some((side) => side.body.hasAttribute("aria-busy"))) return;
  const ready = sides.filter((side) => side.report);
  charts.replaceChildren(...(ready.length ? depthCharts(ready) : []));
  charts.removeAttribute("aria-busy");
}

function showOutcome(side, status, ...content) {
  side.status.replaceChildren(status);
  side.body.replaceChildren(...content);
  side.body.removeAttribute("aria-busy");
  obstacle.replaceChildren();
  comparison.hidden = calibrate.disabled = false;
  drawCharts();
}

function run(side) {
  if (!current) return;
  const { name, text, seed } = current;
  const variant = side.menu.value;
  const query = { seed, mode: mode.value, batch_size: batchSize.value };
  side.report = undefined;
  side.status.replaceChildren(variant === CALIBRATED ? "Calibrating…" : "Probing…");
  for (const stale of [side.body, charts]) stale.setAttribute("aria-busy", true);
  side.job.run(
    (signal) => probe(variant, text, { query, signal }),
    ({ layout, report }) => {
      side.report = report;
      const open = button("Open in the editor", () => {
        adopt(`${name}, ${variant.toLowerCase()}`, layout);
        byId("layouts").focus();
      });
      showOutcome(side, verdict(report), ...details(report), variant === AS_WRITTEN ? "" : open);
    },
    (problem) => {
      // What stops the layout as it is written would stop every variant.
      if (variant === AS_WRITTEN) block(problem.message);
      else showOutcome(side, "", notice(problem.message));
    },
  );
}

function runBoth() {
  if (comparison.hidden) obstacle.replaceChildren(notice("Probing…"));
  sides.forEach(run);
}

const batchValues = (input) => [input].flat().reduce((a, b) => a * b, Number(batchSize.value));

// Takes {name, text, seed, elements}, or nothing while there is no valid layout.
export function show(model) {
  current = model;
  for (const side of sides) side.job.cancel();
  if (!model) return;
  const { input, layers } = JSON.parse(model.text.trim());
  if (input === undefined || !layers)
    block('The probe runs a batch through "layers", and needs "input": the shape of one sample.');
  else if (model.elements > MOST_UNASKED_WEIGHTS || batchValues(input) > MOST_UNASKED_BATCH_VALUES)
    block("This probe takes a while. Fewer samples are faster.", button("Probe", runBoth));
  else runBoth();
}

// `onAdopt` gets a name and a layout that the user wants to edit.
export function start(onAdopt) {
  adopt = onAdopt;
  for (const side of sides) side.menu.addEventListener("change", () => run(side));
  for (const menu of [mode, batchSize]) menu.addEventListener("change", () => show(current));
  calibrate.addEventListener("click", () => {
    sides[1].menu.value = CALIBRATED;
    run(sides[1]);
  });
}
