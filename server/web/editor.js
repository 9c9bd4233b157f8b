// The editor: a transparent text area over a coloured copy of its text, in which a fault is marked.
import { byId, html } from "./dom.js";
import { bytes } from "./format.js";
import { locateProblem, tokensOf } from "./source.js";

// In characters. A browser takes seconds to lay out a text area of megabytes.
const MOST_EDITED = 200_000;
const MOST_COLOURED = 30_000;

const [frame, area, copy, oversize] = ["editor", "source", "copy", "oversize"].map(byId);
const [message, jump] = ["problem", "jump"].map(byId);
let text = "";
let fault;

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

function draw() {
  const paint = text.length <= MOST_COLOURED ? colour : (plain) => plain;
  const lines = new DocumentFragment();
  let offset = 0;
  for (const line of area.value.split("\n")) {
    const [start, end] = [fault?.start, fault?.end].map((at) => Math.max(at - offset, 0));
    const marked = line.slice(start, end);
    const parts = marked
      ? [paint(line.slice(0, start)), html("mark", {}, marked), paint(line.slice(end))]
      : [paint(line)];
    lines.append(html("div", marked ? { class: "faulty" } : {}, ...parts));
    offset += line.length + 1;
  }
  copy.replaceChildren(lines);
}

export function show(newText) {
  text = newText;
  fault = undefined;
  frame.hidden = text.length > MOST_EDITED;
  oversize.hidden = !frame.hidden;
  oversize.textContent =
    `This layout has ${bytes(new Blob([text]).size)}, which is too long to edit here. ` +
    "Change it in your own editor, and open it again.";
  area.value = frame.hidden ? "" : text;
  draw();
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
