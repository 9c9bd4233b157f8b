// The daemon's token, if it has one: asked for when first needed, and kept until the tab closes.
import { byId } from "./dom.js";

const KEY = "seedbed.token";

const [dialog, field, problem] = ["token-dialog", "token", "token-problem"].map(byId);
let token = "";
let asking; // one question serves every request that was refused meanwhile

try {
  token = sessionStorage.getItem(KEY) ?? "";
} catch {
  // A browser that allows no storage asks again at each load.
}

export const current = () => token;

function keep(typed) {
  token = typed.trim();
  try {
    sessionStorage.setItem(KEY, token);
  } catch {
    // As above.
  }
}

// Resolves, to whether there is a new token to try in place of the one that was refused.
export function replace(refused) {
  if (token !== refused) return Promise.resolve(true);
  asking ??= new Promise((resolve) => {
    problem.textContent = refused && "The daemon did not take that token.";
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue) keep(field.value);
      field.value = "";
      asking = undefined;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}
