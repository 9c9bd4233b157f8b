// The layouts to choose from: the daemon's examples, and the user's own. Every edit is kept in the
// browser's storage under its layout's name, so neither switching nor reloading loses one.
import { request } from "./api.js";

const PREFIX = "seedbed.layout.";
const LAST = "seedbed.last";

const examples = new Map();
const unstored = new Map(); // edits for which the storage had no room, or is turned off

// Storage throws when it is full, and even on being named when the user has blocked it.
function withStorage(action) {
  try {
    return action(localStorage) ?? null;
  } catch {
    return undefined;
  }
}

const editOf = (name) => unstored.get(name) ?? withStorage((s) => s.getItem(PREFIX + name));

export async function loadExamples() {
  const names = await request("page/examples.json");
  const read = (name) => request(`page/examples/${name}.json`, { as: "text" });
  const texts = await Promise.all(names.map(read));
  names.forEach((name, i) => examples.set(name, texts[i]));
}

export const exampleNames = () => [...examples.keys()];

export function ownNames() {
  const keys = withStorage(Object.keys) ?? [];
  const stored = keys.filter((key) => key.startsWith(PREFIX)).map((k) => k.slice(PREFIX.length));
  const names = new Set([...stored, ...unstored.keys()]);
  return [...names].filter((name) => !examples.has(name)).sort();
}

export const isExample = (name) => examples.has(name);

export const textOf = (name) => editOf(name) ?? examples.get(name);

export const isEdited = (name) => textOf(name) !== examples.get(name);

export function discard(name) {
  unstored.delete(name);
  withStorage((s) => s.removeItem(PREFIX + name));
}

export function keep(name, text) {
  if (text === examples.get(name)) discard(name);
  else if (withStorage((s) => s.setItem(PREFIX + name, text)) === null) unstored.delete(name);
  else unstored.set(name, text);
}

// Keeps a new layout under a name that no other has, and returns that name.
export function add(wanted, text) {
  let name = wanted;
  for (let n = 2; (textOf(name) ?? text) !== text; n++) name = `${wanted} ${n}`;
  keep(name, text);
  return name;
}

export const isAbout = (storageEvent, name) => [null, PREFIX + name].includes(storageEvent.key);

export const remember = (name) => withStorage((s) => s.setItem(LAST, name));

export const lastName = () => withStorage((s) => s.getItem(LAST));

addEventListener("beforeunload", (event) => unstored.size && event.preventDefault());
