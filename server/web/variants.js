// The ways in which one layout can be initialized, for comparing.
import { request } from "./api.js";
import { withRule } from "./source.js";

export const AS_WRITTEN = "As written";
export const CALIBRATED = "Calibrated";
export const CONTRAST = "Normal, std 1";

// Each replaces the initializer of every layer's weight matrices.
const INITIALIZERS = {
  "Kaiming normal": '"kaiming_normal"',
  "Kaiming uniform": '"kaiming_uniform"',
  "Xavier normal": '"xavier_normal"',
  "Xavier uniform": '"xavier_uniform"',
  "LeCun normal": '"lecun_normal"',
  Orthogonal: '"orthogonal"',
  "Orthogonal, gain √2": '{"type": "orthogonal", "nonlinearity": "relu"}',
  "Normal, std 0.01": '{"type": "normal", "std": 0.01}',
  [CONTRAST]: '{"type": "normal", "std": 1}',
  "Constant 0.01": '{"type": "constant", "value": 0.01}',
};

export const VARIANTS = [AS_WRITTEN, CALIBRATED, ...Object.keys(INITIALIZERS)];

async function layoutOf(variant, text, options) {
  if (variant === AS_WRITTEN) return text;
  if (variant === CALIBRATED)
    return request("v1/calibrate", { body: text, as: "text", ...options });
  return withRule(text, `{"role": "weight", "init": ${INITIALIZERS[variant]}}`);
}

// The variant's own layout, and the probe's report on it.
export async function probe(variant, text, options) {
  const layout = await layoutOf(variant, text, options);
  return { layout, report: await request("v1/probe", { body: layout, ...options }) };
}
