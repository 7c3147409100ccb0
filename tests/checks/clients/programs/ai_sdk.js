// The AI SDK, on each of the three APIs.

import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";
import { model, options, prompts, run, streams, system, tools } from "./task.js";

const provider = options.includes("messages") ? anthropic : options.includes("chat") ? openai.chat : openai.responses;
const offered = tools.map(({ name, description, schema }) => [
  name,
  tool({ description, inputSchema: jsonSchema(schema), execute: (input) => run(name, input) }),
]);

/** @type {import("ai").ModelMessage[]} */
const messages = [];
for (const prompt of prompts) {
  messages.push({ role: "user", content: prompt });
  const result = await (streams ? streamText : generateText)({
    model: provider(model),
    system,
    messages,
    tools: Object.fromEntries(offered),
    stopWhen: stepCountIs(8),
    maxRetries: 0,
    // With stored responses, which are its default, it sends an `item_reference` in place of an item.
    providerOptions: { openai: { store: options.includes("references") } },
  });
  console.log(await result.text);
  messages.push(...(await result.response).messages);
}
