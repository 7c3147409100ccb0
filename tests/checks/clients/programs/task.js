// What the JavaScript programs share. They are run as `PROGRAM MODEL OPTION...`, and print each turn's answer.

import { readFileSync } from "node:fs";

/** @type {{tools: {name: string, description: string, schema: {type: "object"}}[], prompts: string[]}} */
export const { tools, prompts } = JSON.parse(readFileSync(new URL("task.json", import.meta.url), "utf8"));
export const system = "You keep the office's records.";
export const [model, ...options] = process.argv.slice(2);
export const streams = options.includes("stream");

/** @type {(tool: string, input: unknown) => string} */
export const run = (tool, input) => `${tool.replaceAll("_", "-")} ran for ${/** @type {{query: string}} */ (input).query}`;
