// A layout as text. It is never parsed and printed again, which would change its numbers.

// A string, a mark, or a bare word. Any text splits into these and white space.
const TOKEN = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}[\]:,]|[^\s{}[\]:,"]+/g;

export const tokensOf = (text) => text.matchAll(TOKEN);

// Where the field at a JSON Pointer is in valid JSON, as {start, end, pointer}, with its key. For a
// field that is missing, the result is the nearest one around it.
export function locate(text, pointer) {
  const escaped = (key) => key.replaceAll("~", "~0").replaceAll("/", "~1");
  const open = []; // the containers around this token
  let field = { pointer: "" }; // the one whose value comes next, unless a key does
  let found;
  const close = ({ pointer: at, start }, end) => {
    // Of a repeated key, the last is the fault.
    const isOnPath = `${pointer}/`.startsWith(`${at}/`);
    if (isOnPath && at.length >= (found?.pointer.length ?? 0)) found = { start, end, pointer: at };
  };
  for (const { 0: token, index } of tokensOf(text)) {
    const parent = open.at(-1);
    if (token === ":" || token === ",") continue;
    if (token === "}" || token === "]") {
      close(open.pop(), index + 1);
    } else if (!field && !parent.isList) {
      field = { pointer: `${parent.pointer}/${escaped(JSON.parse(token))}`, start: index };
    } else {
      const value = { start: index, ...(field ?? { pointer: `${parent.pointer}/${parent.n++}` }) };
      if (token === "{" || token === "[") open.push({ ...value, isList: token === "[", n: 0 });
      else close(value, index + token.length);
      field = undefined;
    }
  }
  return found;
}

// The token at a line and column, which count from 1, and in code points.
function locateColumn(text, line, column) {
  let start = text.startsWith("\uFEFF") ? 1 : 0;
  while (--line) start = text.indexOf("\n", start) + 1;
  while (--column) start += text.codePointAt(start) > 0xffff ? 2 : 1;
  start = Math.min(start, text.trimEnd().length - 1);
  const [token] = tokensOf(text.slice(start));
  return { start, end: start + (token?.index === 0 ? token[0].length : 1) };
}

// The span that a problem is about, if it names one.
export function locateProblem(text, { message, pointer }) {
  if (pointer) return locate(text, pointer);
  const place = /^line (\d+), column (\d+):/.exec(message);
  return place && locateColumn(text, Number(place[1]), Number(place[2]));
}

// A valid layout with one more rule, after those that it has.
export function withRule(text, rule) {
  const { end, pointer } = locate(text, "/rules");
  const before = text.slice(0, end - 1).trimEnd();
  const addition = pointer ? `\n  ${rule}` : `\n "rules": [${rule}]`;
  return `${before}${/[[{]$/.test(before) ? "" : ","}${addition}${text.slice(before.length)}`;
}
