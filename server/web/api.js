// The daemon's routes. A layout goes to them as the text that was typed.
import { bytes } from "./format.js";
import * as token from "./token.js";

const MOST_ANSWER_BYTES = 64e6; // parsing more would hold up the page

// An RFC 9457 problem, or a failure to get any answer.
export class Problem extends Error {
  constructor({ detail, code = "", pointer = "" }) {
    super(detail);
    Object.assign(this, { code, pointer });
  }
}

// Relative to the page, so that a proxy may put the daemon under a prefix.
export function urlOf(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const url = new URL(`../${route}`, import.meta.url);
  url.search = new URLSearchParams(given);
  return url.href;
}

async function fetchWithToken(url, options) {
  for (;;) {
    const sent = token.current();
    const headers = { ...options.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(url, { ...options, headers });
    if (response.status !== 401 || !(await token.replace(sent))) return response;
  }
}

// `as` names the method of Response that reads the answer.
export async function request(route, { query, as = "json", body, ...options } = {}) {
  try {
    const method = body === undefined ? "GET" : "POST";
    const response = await fetchWithToken(urlOf(route, query), { method, body, ...options });
    if (!response.ok) throw new Problem(await response.json());
    const size = Number(response.headers.get("Content-Length"));
    if (size <= MOST_ANSWER_BYTES) return await response[as]();
    await response.body.cancel();
    throw new Problem({
      detail:
        `The answer has ${bytes(size)}, and this page reads at most ` +
        `${bytes(MOST_ANSWER_BYTES)}. Use the seedbed command for this layout.`,
    });
  } catch (error) {
    if (error instanceof Problem) throw error;
    throw new Problem({ detail: "The daemon did not answer. Is seedbed serve still running?" });
  }
}

// Runs one job at a time. A new one aborts the last, whose outcome is then never shown.
export class Latest {
  #controller = new AbortController();

  cancel() {
    this.#controller.abort();
  }

  async run(job, showResult, showProblem) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    try {
      const result = await job(signal);
      if (!signal.aborted) showResult(result);
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      if (!signal.aborted) showProblem(error);
    }
  }
}
