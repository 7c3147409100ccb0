// What the JavaScript programs share. They are run as `PROGRAM MODEL OPTION...`, and print each turn's answer.

import { readFileSync } from "node:fs";

/** @type {{tools: {name: string, description: string, schema: {type: "object"}}[], system: string, prompts: string[]}} */
export const { tools, system, prompts } = JSON.parse(readFileSync(new URL("task.json", import.meta.url), "utf8"));
export const [model, ...options] = process.argv.slice(2);
export const streams = options.includes("stream");

// A case that expects an error reads it from the last line, as Python prints it.
process.on("uncaughtException", (error) => {
  console.error(`${error.stack}\n${error.constructor.name}: ${error.message.replaceAll("\n", " ")}`);
  process.exit(1);
});

/** @type {(tool: string, input: unknown) => string} */
export const run = (tool, input) => `${tool.replaceAll("_", "-")} ran for ${/** @type {{query: string}} */ (input).query}`;
