// The editor: a transparent text area over a coloured copy of its text, in which a fault is marked.
import { byId, html } from "./dom.js";
import { bytes } from "./format.js";
import { locateProblem, tokensOf } from "./source.js";

// In characters. A browser takes seconds to lay out a text area of megabytes.
const MOST_EDITED = 100_000;
const MOST_COLOURED = 30_000;

const [frame, area, copy, oversize] = ["editor", "source", "copy", "oversize"].map(byId);
const [message, jump] = ["problem", "jump"].map(byId);
let text = "";
let fault;
let drawn = []; // the lines of the copy

function colour(line) {
  const pieces = [];
  let done = 0;
  for (const { 0: token, index } of tokensOf(line)) {
    if ("{}[]:,".includes(token)) continue;
    const end = index + token.length;
    const kind = token[0] !== '"' ? "number" : line[end] === ":" ? "name" : "string";
    pieces.push(line.slice(done, index), html("span", { class: kind }, token));
    done = end;
  }
  return [...pieces, line.slice(done)];
}

// A line is [before, marked, after], split around the fault.
function lineNode([before, marked, after]) {
  const paint = text.length <= MOST_COLOURED ? colour : (plain) => plain;
  if (!marked) return html("div", {}, paint(before));
  return html("div", { class: "faulty" }, paint(before), html("mark", {}, marked), paint(after));
}

function split(whole) {
  let offset = 0;
  return whole.split("\n").map((line) => {
    const [start, end] = [fault?.start, fault?.end].map((at) => Math.max(at - offset, 0));
    const marked = line.slice(start, end);
    offset += line.length + 1;
    return marked ? [line.slice(0, start), marked, line.slice(end)] : [line, "", ""];
  });
}

// Replaces only the lines that differ, since that happens on every keystroke.
function draw() {
  const lines = split(area.value);
  const isSame = (i) => lines.at(i).every((piece, j) => piece === drawn.at(i)[j]);
  const most = Math.min(lines.length, drawn.length);
  let [head, tail] = [0, 0];
  while (head < most && isSame(head)) head++;
  while (head + tail < most && isSame(-1 - tail)) tail++;
  const range = new Range();
  range.setStart(copy, head);
  range.setEnd(copy, drawn.length - tail);
  range.deleteContents();
  const fresh = new DocumentFragment();
  for (const line of lines.slice(head, lines.length - tail)) fresh.append(lineNode(line));
  range.insertNode(fresh);
  drawn = lines;
}

export function show(newText) {
  text = newText;
  frame.hidden = text.length > MOST_EDITED;
  oversize.hidden = !frame.hidden;
  oversize.textContent =
    `This layout has ${bytes(new Blob([text]).size)}, which is too long to edit here. ` +
    "Change it in your own editor, and open it again.";
  area.value = frame.hidden ? "" : text;
  area.setSelectionRange(0, 0);
  frame.scrollTop = 0;
  showProblem();
}

// Takes a Problem about the current text, or nothing if it is valid.
export function showProblem(problem) {
  fault = problem && locateProblem(text, problem);
  message.textContent = problem?.message ?? "";
  area.setAttribute("aria-invalid", Boolean(problem));
  jump.hidden = !fault;
  jump.disabled = frame.hidden;
  if (fault) jump.textContent = `Line ${text.slice(0, fault.start).split("\n").length}`;
  draw();
}

// A paste that is too long to edit goes to `onLongPaste`, as the text that it would have made.
export function start({ onEdit, onLongPaste }) {
  area.addEventListener("input", () => {
    text = area.value;
    fault = undefined;
    jump.disabled = true;
    draw();
    onEdit(text);
  });
  area.addEventListener("paste", (event) => {
    const pasted = event.clipboardData.getData("text/plain").replace(/\r\n?/g, "\n");
    const whole = text.slice(0, area.selectionStart) + pasted + text.slice(area.selectionEnd);
    if (whole.length <= MOST_EDITED) return;
    event.preventDefault();
    onLongPaste(whole);
  });
  jump.addEventListener("click", () => {
    area.focus({ preventScroll: true });
    area.setSelectionRange(fault.start, fault.end);
    copy.querySelector("mark")?.scrollIntoView({ block: "center" });
  });
}
