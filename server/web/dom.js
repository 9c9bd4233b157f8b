// Making elements. Strings only ever become text nodes, so nothing in a layout can become markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function button(label, action) {
  const node = html("button", { type: "button" }, label);
  node.addEventListener("click", action);
  return node;
}

// What stands in the place of a result that cannot be shown.
export const notice = (text, ...actions) =>
  html("div", { class: "notice" }, html("p", {}, text), ...actions);

// The browser itself fetches the URL and writes it to disk.
export const saveAs = (url, name) => html("a", { href: url, download: name }).click();
